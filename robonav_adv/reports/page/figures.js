"use strict";
// The figures whose data does not change, and the links from them to the player and the frame picker.

function getClickedTime(chart, event) {
  const svg = chart.element.querySelector("svg"), frame = svg.querySelector(".role-frame > g");
  const { x } = new DOMPoint(event.clientX, event.clientY).matrixTransform(frame.getScreenCTM().inverse());
  return chart.view.scale("x").invert(x);
}

for (const [name, specifications] of Object.entries(REPORT.figures)) {
  const card = document.querySelector(`figure[data-figure="${name}"]`), selector = card.querySelector("select");
  const chart = new Chart(card.querySelector(".chart"), (event, datum) => {
    if (Number.isInteger(datum?.episodeIndex)) player.openEpisode(datum.episodeIndex);
    if (name === "timeline") picker.openFrame(chart.specification.usermeta.label, getClickedTime(chart, event));
  });
  const showSelectedView = () => chart.setSpecification(specifications[selector?.selectedIndex ?? 0]);
  selector?.addEventListener("change", showSelectedView);
  showSelectedView();
  connectSaveButtons(card, (format) => chart.exportImage(format));
}

for (const image of document.querySelectorAll("figure img")) {
  connectSaveButtons(image.closest("figure"), (format) => (format === "png" ? convertToPng(image) : image.src));
}
