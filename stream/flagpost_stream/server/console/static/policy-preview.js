// Displays a response of POST /v1/policy/preview. The page computes no rate and no effective threshold itself.

const formatPercentage = (share) => `${(100 * share).toFixed(1)}%`;
const formatCount = (count) => count.toLocaleString("en");

function describeShare(verb, { share, saved_share: savedShare }) {
  const comparison = share === savedShare ? "" : `, against ${formatPercentage(savedShare)} now`;
  return `${verb} ${formatPercentage(share)} of posts${comparison}.`;
}

function describeFlagRate(preview) {
  return preview.sample_size ? describeShare("Flags", preview) : "No posts in the last day.";
}

function describeLabelRate(preview) {
  const reviewedCounts = ["confirmed", "cleared"]
    .filter((key) => preview[key].count)
    .map((key) => `${preview[key].labelled_count} of ${preview[key].count} ${key}`);
  const sentences = preview.share === null ? [] : [describeShare("Labels", preview)];
  if (reviewedCounts.length) sentences.push(`Among reviewed posts: ${reviewedCounts.join(", ")}.`);
  return sentences.join(" ");
}

function describeAutoHide(preview, reviewedCount) {
  if (preview?.threshold == null) return "";
  const share = preview.share === null ? "" : `Hides ${formatPercentage(preview.share)} of posts. `;
  if (!reviewedCount) return `${share}No reviewed posts to check it on.`;
  const counts = `${formatCount(preview.hidden_count)} of ${formatCount(reviewedCount)} reviewed posts`;
  return `${share}Would have hidden ${counts}, ${formatCount(preview.wrong_count)} wrongly.`;
}

function drawHistogram(svg, counts, threshold) {
  // The scale is logarithmic because most posts score near zero.
  const axisMax = Math.log1p(Math.max(1, ...counts));
  const binWidth = 100 / counts.length;
  const bars = counts.map((count, index) => {
    const height = (100 * Math.log1p(count)) / axisMax;
    const bar = document.createElementNS(svg.namespaceURI, "rect");
    const attributes = { x: index * binWidth, y: 100 - height, width: 0.8 * binWidth, height };
    for (const [name, value] of Object.entries(attributes)) bar.setAttribute(name, value);
    bar.classList.toggle("over-threshold", index >= Math.round(threshold * counts.length));
    return bar;
  });
  svg.replaceChildren(...bars);
}

function renderThreshold(element, preview) {
  for (const input of element.querySelectorAll("input")) {
    if (input.valueAsNumber !== preview.threshold && !input.matches("[type=number]:focus")) input.value = preview.threshold;
  }
  drawHistogram(element.querySelector("svg"), preview.histogram, preview.threshold);
  element.querySelector(".label-rate").textContent = describeLabelRate(preview);
}

export function renderPreview(form, preview) {
  form.querySelector("#preview-note").textContent = preview.note;
  form.querySelector("#overall-flag-rate").textContent = describeFlagRate(preview);
  for (const section of form.querySelectorAll("[data-language]")) {
    const languagePreview = preview.languages[section.dataset.language];
    section.querySelector(".flag-rate").textContent = describeFlagRate(languagePreview);
    for (const element of section.querySelectorAll(".threshold")) {
      renderThreshold(element, languagePreview.categories[element.dataset.category]);
    }
  }
  for (const row of form.querySelectorAll(".category-rule")) {
    const autoHidePreview = preview.auto_hide[row.dataset.category];
    const output = row.querySelector(".auto-hide-effect");
    output.textContent = describeAutoHide(autoHidePreview, preview.reviewed_count);
    output.classList.toggle("error", autoHidePreview?.wrong_count > 0);
  }
}
