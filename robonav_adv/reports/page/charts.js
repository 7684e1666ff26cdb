"use strict";
// Rendering and export of the Vega-Lite specifications in REPORT.

const PNG_SCALE = 3, MAX_CHART_HEIGHT = 480, MIN_CHART_WIDTH = 160;
const darkMode = matchMedia("(prefers-color-scheme: dark)");

// A chart that is drawn when it approaches the viewport, and again when its width or the theme changes.
class Chart {
  constructor(element, onClick = () => {}) {
    Object.assign(this, { element, onClick, rows: {}, queue: Promise.resolve() });
    const draw = () => this.scheduleRender(), activate = () => { this.isActive = true; draw(); };
    new IntersectionObserver((entries) => entries.some((entry) => entry.isIntersecting) && activate(), { rootMargin: "1500px" }).observe(element);
    new ResizeObserver(draw).observe(element);
    darkMode.addEventListener("change", draw);
    // Printing cannot wait for rendering, so the remaining charts are drawn soon after the first.
    setTimeout(activate, 1500);
  }

  setSpecification(specification, rows = {}) {
    Object.assign(this, { specification, rows });
    return this.scheduleRender();
  }

  // Replace the named datasets of the current specification.
  setRows(rows) {
    this.rows = rows;
    return this.scheduleRender();
  }

  // Requests that arrive during a rendering are merged into one more.
  scheduleRender() {
    if (!this.isScheduled) {
      this.isScheduled = true;
      this.element.setAttribute("aria-busy", "true");
      this.queue = this.queue.then(() => {
        this.isScheduled = false;
        return this.isActive && this.specification && this.render();
      }).catch((error) => {
        this.element.textContent = `This figure could not be drawn: ${error.message}`;
        console.error(error);
      });
    }
    return this.queue;
  }

  async render() {
    const state = [this.specification, this.element.clientWidth, darkMode.matches];
    if (this.state?.every((value, index) => value === state[index])) {
      if (this.drawnRows !== this.rows) {
        for (const [name, rows] of Object.entries((this.drawnRows = this.rows))) this.view.data(name, rows);
        await this.view.runAsync();
      }
    } else {
      this.view?.finalize();
      this.drawnRows = this.rows;
      this.view = await embedChart(this.element, fitSpecification(this.resolveDatasets(), state[1]), state[2]);
      this.view.addEventListener("click", (event, item) => this.onClick(event, item?.datum));
      this.state = state;
    }
    if (!this.isScheduled) this.element.setAttribute("aria-busy", "false");
  }

  resolveDatasets() {
    const shared = Object.entries(this.specification.datasets).map(([name, key]) => [name, REPORT.datasets[key]]);
    return structuredClone({ ...this.specification, datasets: { ...Object.fromEntries(shared), ...this.rows } });
  }

  // Return the data URL of the figure with its title, at the size of a saved file.
  async exportImage(format) {
    const view = await embedChart(document.createElement("div"), { ...this.resolveDatasets(), padding: 12 }, false);
    const url = format === "png" ? await view.toImageURL("png", PNG_SCALE)
      : "data:image/svg+xml;charset=utf-8," + encodeURIComponent(await view.toSVG());
    view.finalize();
    return url;
  }
}

// Text keeps its size on a narrow screen: the plot area shrinks instead.
function fitSpecification({ title, ...specification }, availableWidth) {
  const { aspectRatio, margin, legendEntryWidth } = specification.usermeta;
  let width = Math.max(availableWidth - margin, MIN_CHART_WIDTH);
  if (aspectRatio) width = Math.min(width, MAX_CHART_HEIGHT / aspectRatio);
  const legend = { columns: Math.max(1, Math.floor(width / legendEntryWidth)) };
  return { ...specification, width, height: aspectRatio ? width * aspectRatio : specification.height, config: { legend } };
}

// `ast` interprets expressions, because the page's security policy forbids generated code.
async function embedChart(element, specification, isDark) {
  const theme = isDark ? "dark" : "light";
  const options = { mode: "vega-lite", renderer: "svg", ast: true, actions: false, config: REPORT.themes[theme], tooltip: { theme } };
  return (await vegaEmbed(element, specification, options)).view;
}

async function convertToPng(image) {
  const canvas = document.createElement("canvas");
  canvas.width = PNG_SCALE * image.width;
  canvas.height = PNG_SCALE * image.height;
  canvas.getContext("2d").drawImage(image, 0, 0, canvas.width, canvas.height);
  return canvas.toDataURL("image/png");
}

// `getUrl` maps "svg" or "png" to a data URL.
function connectSaveButtons(card, getUrl) {
  for (const button of card.querySelectorAll("[data-save]")) {
    button.addEventListener("click", async () => {
      const format = button.dataset.save;
      Object.assign(document.createElement("a"), { href: await getUrl(format), download: `${card.id}.${format}` }).click();
    });
  }
}

// A closed menu truncates a long option, so the selected label is repeated as wrapping text.
function showTruncatedLabel(selector) {
  const label = selector.closest("figure, section").querySelector(".full-label"), text = selector.selectedOptions[0].text;
  const context = document.createElement("canvas").getContext("2d");
  context.font = `${getComputedStyle(selector).fontSize} ${getComputedStyle(selector).fontFamily}`;
  label.textContent = context.measureText(text).width > selector.clientWidth - 36 ? text : "";
}

for (const selector of document.querySelectorAll("select")) {
  selector.addEventListener("change", () => showTruncatedLabel(selector));
  new ResizeObserver(() => requestAnimationFrame(() => showTruncatedLabel(selector))).observe(selector);
}

function selectOption(selector, index) {
  selector.selectedIndex = index;
  showTruncatedLabel(selector);
}
