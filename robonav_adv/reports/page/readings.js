"use strict";
// The true and the reported readings of one frame: a top view, each sensor's error, and the same as text.

const INVALID_READING = -1, LISTED_SENSOR_COUNT = 5;
const MAX_SCAN_JUMP = 150; // Millimeters between adjacent beams.

// Invert `encode_readings`: return the true and the reported readings of all frames, in millimeters.
async function decodeReadings(text) {
  const bytes = Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  const values = new Int32Array(await new Response(stream).arrayBuffer());
  const clean = values.subarray(0, values.length / 2), attacked = values.subarray(values.length / 2);
  for (let index = 0; index < clean.length; index++) {
    if (index) clean[index] += clean[index - 1];
    attacked[index] += clean[index];
  }
  return { clean, attacked };
}

// Return one {number, x, y, angle, clean, attacked} per sensor of `source` in its frame `frameIndex`.
async function loadFrameReadings(source, frameIndex) {
  const { clean, attacked } = await (source.decoded ??= decodeReadings(source.readings));
  const sensors = REPORT.datasets[source.datasets.sensors], start = frameIndex * sensors.length;
  return sensors.map(([x, y, angle], index) => (
    { number: index + 1, x, y, angle, clean: clean[start + index], attacked: attacked[start + index] }
  ));
}

// Return the datasets of `add_reading_layers`. `transform` maps (ahead, left) in meters to [x, y].
function buildReadingRows(source, readings, transform) {
  const getPoint = (sensor, range) => transform(sensor.x + (range / 1000) * Math.cos(sensor.angle), sensor.y + (range / 1000) * Math.sin(sensor.angle));
  const buildRows = (key) => {
    const valid = readings.filter((sensor) => sensor.clean !== INVALID_READING && sensor[key] !== INVALID_READING);
    return valid.flatMap((sensor, index) => {
      const [x, y] = getPoint(sensor, sensor[key]);
      // A row without a position ends the line, so that separate surfaces are not connected.
      if (source.isScan) return Math.abs(sensor[key] - valid[index - 1]?.[key]) > MAX_SCAN_JUMP ? [{ x: null, y: null }, { x, y }] : [{ x, y }];
      const [x2, y2] = getPoint(sensor, key === "clean" ? 0 : sensor.clean);
      return key === "clean" || sensor.attacked !== sensor.clean ? [{ x, y, x2, y2 }] : [];
    });
  };
  return { clean: buildRows("clean"), attacked: buildRows("attacked") };
}

// Replace the body of `table` with `rows` of text. The first cell of a row is its name.
function fillTable(table, rows) {
  table.tBodies[0].replaceChildren(...rows.map((cells) => {
    const row = document.createElement("tr");
    row.append(...cells.map((textContent, index) => Object.assign(document.createElement(index ? "td" : "th"), { textContent }, index ? {} : { scope: "row" })));
    return row;
  }));
}

function formatReading({ number, angle, clean, attacked }) {
  const formatRange = (range) => (range === INVALID_READING ? "invalid" : (range / 10).toFixed(1));
  const degrees = (Math.atan2(Math.sin(angle), Math.cos(angle)) * 180) / Math.PI, magnitude = Math.round(Math.abs(degrees));
  const direction = { 0: "ahead", 180: "behind" }[magnitude] ?? `${magnitude}° ${degrees > 0 ? "left" : "right"}`;
  const isValid = clean !== INVALID_READING && attacked !== INVALID_READING;
  const error = isValid ? (attacked > clean ? "+" : "") + ((attacked - clean) / 10).toFixed(1) : "–";
  return [`${number}, ${direction}`, formatRange(clean), formatRange(attacked), error];
}

// Format a command [linear, angular] as two cells.
function formatCommand(command) {
  return command.every(Number.isFinite) ? [`${command[0].toFixed(2)} m/s`, `${command[1].toFixed(2)} rad/s`] : ["lost", "lost"];
}

class ReadingsPanel {
  constructor(card) {
    this.scan = new Chart(card.querySelector(".scan"));
    this.errors = new Chart(card.querySelector(".errors"));
    this.nearest = card.querySelector(".nearest");
    this.details = card.querySelector(".all-readings");
    this.details.addEventListener("toggle", () => this.fillTables());
  }

  showReadings(source, readings) {
    this.readings = readings;
    this.fillTables();
    const valid = readings.filter(({ clean, attacked }) => Math.min(clean, attacked) !== INVALID_READING);
    const bars = valid.map(({ number, clean, attacked }) => ({ x: number, y: (attacked - clean) / 10 }));
    return Promise.all([
      this.scan.setSpecification(source.scan, buildReadingRows(source, readings, (ahead, left) => [left, ahead])),
      this.errors.setSpecification(source.errors, { bars }),
    ]);
  }

  fillTables() {
    const nearest = [...this.readings].sort((a, b) => a.clean - b.clean).slice(0, LISTED_SENSOR_COUNT);
    fillTable(this.nearest, nearest.map(formatReading));
    fillTable(this.details.querySelector("table"), this.details.open ? this.readings.map(formatReading) : []);
  }
}
