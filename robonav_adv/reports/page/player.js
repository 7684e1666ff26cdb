"use strict";
// The episode player: one counterexample, step by step.

// Seconds. A longer episode is played faster, except for its end.
const MAX_PLAY_TIME = 10, REAL_TIME_ENDING = 3;
const OUTLINE_POINT_COUNT = 24;

class EpisodePlayer {
  constructor(card, episodes) {
    const [selector, slider, playButton, status] = ["select", "input", "#play", ".status"].map((query) => card.querySelector(query));
    Object.assign(this, { card, episodes, selector, slider, playButton, status });
    this.plan = new Chart(card.querySelector(".plan"));
    this.panel = new ReadingsPanel(card);
    const seek = (index) => {
      this.setPlaying(false);
      this.selectStep(index);
    };
    selector.addEventListener("change", () => seek(0));
    slider.addEventListener("input", () => seek(slider.valueAsNumber));
    playButton.addEventListener("click", () => this.setPlaying(!this.playback));
    card.querySelector("#previous-step").addEventListener("click", () => seek(this.index - 1));
    card.querySelector("#next-step").addEventListener("click", () => seek(this.index + 1));
    card.querySelector("#last-step").addEventListener("click", () => seek(Infinity));
    for (const button of document.querySelectorAll("[data-episode]")) {
      button.addEventListener("click", () => this.openEpisode(Number(button.dataset.episode)));
    }
    connectSaveButtons(card, (format) => this.plan.exportImage(format));
    this.selectStep(Infinity);
  }

  get episode() {
    return this.episodes[this.selector.selectedIndex];
  }

  openEpisode(index) {
    selectOption(this.selector, index);
    this.selectStep(0);
    this.card.scrollIntoView({ block: "start" });
    this.playButton.focus({ preventScroll: true });
    this.setPlaying(!matchMedia("(prefers-reduced-motion: reduce)").matches);
  }

  async setPlaying(isPlaying) {
    const playback = (this.playback = isPlaying ? {} : null), { steps, rate } = this.episode, lastStep = steps.at(-1);
    this.playButton.textContent = isPlaying ? "Pause" : "Play";
    this.status.setAttribute("aria-live", isPlaying ? "off" : "polite");
    if (!isPlaying) return;
    const endingStep = lastStep - REAL_TIME_ENDING * rate, speed = Math.max(1, endingStep / rate / MAX_PLAY_TIME);
    let step = this.index === steps.length - 1 ? 0 : steps[this.index], previousTime = performance.now();
    while (this.playback === playback) {
      const index = steps.findLastIndex((one) => one <= step);
      if (step >= lastStep) this.setPlaying(false);
      if (index !== this.index) await this.selectStep(index);
      await new Promise(requestAnimationFrame);
      const time = performance.now(), advance = (Math.min(time - previousTime, 500) / 1000) * rate;
      step = step < endingStep ? Math.min(step + advance * speed, endingStep) : step + advance;
      previousTime = time;
    }
  }

  async selectStep(requestedIndex) {
    const { episode, card } = this, { steps } = episode;
    const index = (this.index = Math.max(0, Math.min(requestedIndex, steps.length - 1))), isLast = index === steps.length - 1;
    this.slider.max = steps.length - 1;
    this.slider.value = index;
    const time = ((steps[index] + isLast) / episode.rate).toFixed(1);
    this.status.textContent = `Step ${steps[index] + 1} of ${steps.at(-1) + 1}, at ${time} s${isLast ? ": collision" : ""}`;
    this.status.classList.toggle("collided", isLast);
    this.slider.setAttribute("aria-valuetext", this.status.textContent);
    card.querySelector(".note").textContent = episode.note;
    const describeCommand = (command) => {
      const action = episode.actions.find(([, ...velocity]) => velocity.every((value, axis) => Math.abs(value - command[axis]) < 1e-3));
      return [...formatCommand(command), ...(episode.actions.length ? [action?.[0] ?? ""] : [])];
    };
    fillTable(card.querySelector(".decisions"), [
      ["on true readings", ...describeCommand(episode.cleanCommands[index])],
      ["on reported readings", ...describeCommand(episode.commands[index])],
    ]);
    const readings = await loadFrameReadings(episode, index);
    if (episode !== this.episode || index !== this.index) return;
    await Promise.all([
      this.plan.setSpecification(episode.plan, buildPlanRows(episode, index, readings)),
      this.panel.showReadings(episode, readings),
    ]);
  }
}

// Return the function that maps (ahead, left) of the robot at `pose` to [x, y] in the room.
function createPoseTransform([x, y, heading]) {
  const cos = Math.cos(heading), sin = Math.sin(heading);
  return (ahead, left) => [x + cos * ahead - sin * left, y + sin * ahead + cos * left];
}

// A step's readings are measured before it moves. The last step is drawn after its motion, at the contact.
function buildPlanRows(episode, index, readings) {
  const pose = index === episode.steps.length - 1 ? episode.finalPose : episode.poses[index];
  const toRoom = createPoseTransform(pose), toRow = ([x, y]) => ({ x, y });
  const angles = Array.from({ length: OUTLINE_POINT_COUNT + 1 }, (_, count) => (2 * Math.PI * count) / OUTLINE_POINT_COUNT);
  const outline = angles.map((angle) => toRoom(episode.radius * Math.cos(angle), episode.radius * Math.sin(angle)));
  return {
    ...buildReadingRows(episode, readings, createPoseTransform(episode.poses[index])),
    trail: [...episode.poses.slice(0, index + 1), pose].map(toRow),
    robot: [pose, ...outline].map(toRow),
  };
}

const player = REPORT.episodes.length ? new EpisodePlayer(document.querySelector("section#player"), REPORT.episodes) : null;
