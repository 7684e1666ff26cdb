"use strict";
// One frame of a series: its readings and both decisions.

class FramePicker {
  constructor(card, allSeries) {
    for (const series of allSeries) {
      series.frames = series.frames.map(([number, time, isFlipped, truth, cleanDecision, decision, verdict]) => (
        { number, time, isFlipped, truth, cleanDecision, decision, verdict }
      ));
    }
    const [selector, slider, nextFlip] = ["select", "input", "#next-flip"].map((query) => card.querySelector(query));
    Object.assign(this, { card, allSeries, selector, slider, nextFlip, panel: new ReadingsPanel(card) });
    selector.addEventListener("change", () => this.selectNearestFrame(this.frame.time));
    slider.addEventListener("input", () => this.selectFrame(slider.valueAsNumber));
    nextFlip.addEventListener("click", () => {
      const { frames } = this.series, nextIndex = frames.findIndex((frame, index) => index > slider.valueAsNumber && frame.isFlipped);
      this.selectFrame(nextIndex < 0 ? frames.findIndex((frame) => frame.isFlipped) : nextIndex);
    });
    connectSaveButtons(card, (format) => this.panel.scan.exportImage(format));
    const isAttackSuccessful = (frame) => frame.isFlipped && (frame.truth < 0 || frame.cleanDecision === frame.truth);
    this.selectFrame(Math.max(0, this.series.frames.findIndex(isAttackSuccessful)));
  }

  get series() {
    return this.allSeries[this.selector.selectedIndex];
  }

  openFrame(label, time) {
    const index = this.allSeries.findIndex((series) => series.label === label);
    if (index < 0) return;
    selectOption(this.selector, index);
    this.selectNearestFrame(time);
    this.card.scrollIntoView({ block: "nearest" });
  }

  selectNearestFrame(time) {
    const offsets = this.series.frames.map((frame) => Math.abs(frame.time - time));
    this.selectFrame(offsets.indexOf(Math.min(...offsets)));
  }

  async selectFrame(index) {
    const { series, card } = this, frame = (this.frame = series.frames[index]);
    this.slider.max = series.frames.length - 1;
    this.slider.value = index;
    this.nextFlip.disabled = !series.frames.some((one) => one.isFlipped);
    this.nextFlip.textContent = Array.isArray(frame.decision) ? "Next large deviation" : "Next flip";
    const status = `Frame ${frame.number}, at ${frame.time.toFixed(1)} s${frame.verdict && `: ${frame.verdict}`}`;
    card.querySelector(".status").textContent = status;
    this.slider.setAttribute("aria-valuetext", status);
    card.querySelector("figcaption .note").textContent = series.note;
    const formatDecision = (decision) => (Array.isArray(decision) ? formatCommand(decision)
      : [series.actions[decision] ?? "lost", frame.truth < 0 ? "" : decision === frame.truth ? "correct" : "incorrect"]);
    fillTable(card.querySelector(".decisions"), [
      ...(frame.truth < 0 ? [] : [["ground truth", series.actions[frame.truth], ""]]),
      ["on true readings", ...formatDecision(frame.cleanDecision)],
      ["on reported readings", ...formatDecision(frame.decision)],
    ]);
    const readings = await loadFrameReadings(series, index);
    if (frame === this.frame) this.panel.showReadings(series, readings);
  }
}

const picker = REPORT.series.length ? new FramePicker(document.querySelector("figure.picker"), REPORT.series) : null;
