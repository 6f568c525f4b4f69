// Everything from the data reaches the page as a text node. Nothing here parses markup.
"use strict";

const $ = (id) => document.getElementById(id);
const { questions, images, coverage } = JSON.parse($("data").textContent);

function element(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...children.filter(Boolean));
  return node;
}

function formula(tree) {
  if (typeof tree === "string") return tree;
  const [tag, attributes, ...children] = tree;
  const node = document.createElementNS("http://www.w3.org/1998/Math/MathML", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.map(formula));
  return node;
}

function text({ raw, pieces }, tag = "div") {
  const tagged = (piece) => piece.split(/(<\/?(?:think|answer)>)/).map((part, i) => (i % 2 ? element("span", "tag", part) : part));
  const parts = (!$("raw").checked && pieces) || [raw];
  return element(tag, "text", ...parts.flatMap((piece) => (typeof piece === "string" ? tagged(piece) : formula(piece))));
}

function facts(record, labels) {
  const known = Object.entries(labels).filter(([key]) => key in record);
  return known.map(([key, label]) => `${label} ${+record[key].toPrecision(3)}`);
}

function outcome(response) {
  if (response.truncated) return "cut off";
  if (!("correct" in response)) return "not judged";
  return response.correct ? "right" : response.score > 0 ? "partly right" : "wrong";
}

function showResponse(response) {
  const custom = Object.keys(response).filter((key) => key.startsWith("reward_")).map((key) => [key, key.slice(7)]);
  const labels = { reward: "reward", length_reward: "length reward", ...Object.fromEntries(custom), advantage: "advantage" };
  const shade = { right: "right", wrong: "wrong", "cut off": "wrong" }[outcome(response)] ?? "";
  const score = outcome(response) === "partly right" ? ` (${+response.score.toFixed(2)})` : "";
  return element("div", `response ${shade}`,
    element("b", "", outcome(response) + score),
    element("span", "quiet", ` · ${response.length} tokens`, !response.formatted && " · no format"),
    text(response.text),
    element("p", "quiet", response.extracted && `Read as “${response.extracted}”: `, response.reason),
    element("p", "quiet", facts(response, labels).join(" · ")),
    response.cause && element("p", "", `${response.cause}${response.label ? ` (${response.label})` : ""}: ${response.cause_reason}`));
}

function showGroup(group) {
  const about = [
    group.step && `step ${group.step}`,
    group.tier,
    `${group.responses.filter((response) => response.correct).length} of ${group.responses.length} right`,
    ...facts(group, { s_ext: "S_ext", complexity: "H", s_d: "S_d", beta: "beta" }),
    group.hard && "above the threshold",
    group.kept === false && "dropped by the schedule",
  ];
  return element("div", "group",
    element("h3", "", group.source, element("span", "quiet", ` · ${about.filter(Boolean).join(" · ")}`)),
    element("div", "responses", ...group.responses.map(showResponse)));
}

// A question is shown with all its groups, whichever of them matched the filters.
function showQuestion(question, button) {
  $("list").querySelector("[aria-current]")?.removeAttribute("aria-current");
  button.setAttribute("aria-current", "true");
  const pictures = question.images.map((name) =>
    images[name] ? Object.assign(new Image(), { src: images[name], alt: "The question's image" }) : "[image missing]");
  const choices = question.choices.map((choice, i) => element("div", "", `(${String.fromCharCode(65 + i)}) `, text(choice, "span")));
  const words = element("div", "", element("p", "quiet", question.id), text(question.question), ...choices,
    element("p", "", element("b", "", "Answer: "), text(question.answer, "span")));
  $("question").replaceChildren(element("div", "asked", ...pictures, words), ...question.groups.map(showGroup));
}

const outcomesOf = (group) => [
  ...group.responses.flatMap((response) => [outcome(response), response.cause && `error: ${response.cause}`]),
  group.kept === false && "dropped",
].filter(Boolean);

function matches(question) {
  const [source, tier, wanted] = ["source", "tier", "outcome"].map((id) => $(id).value);
  const words = $("search").value.toLowerCase().trim();
  const has = (raw) => raw.toLowerCase().includes(words);
  return question.groups.some((group) =>
    (!source || group.source === source) && (!tier || group.tier === tier) && (!wanted || outcomesOf(group).includes(wanted)) &&
    (has(question.id) || has(question.question.raw) || group.responses.some((response) => has(response.text.raw))));
}

function showList() {
  const found = questions.filter(matches);
  $("count").textContent = `${found.length} of ${questions.length} questions`;
  $("question").replaceChildren(found.length ? "" : "No question matches.");
  $("list").replaceChildren(...found.map((question) => {
    const responses = question.groups.flatMap((group) => group.responses);
    const tally = `${responses.filter((response) => response.correct).length} of ${responses.length} right · ${question.id}`;
    const button = element("button", "", question.question.raw.slice(0, 100) || "(in the image)", element("div", "quiet", tally));
    button.onclick = () => showQuestion(question, button);
    return button;
  }));
  $("list").firstChild?.click();
}

if (questions.length) {
  const groups = questions.flatMap((question) => question.groups);
  const options = {
    source: coverage.map((source) => source.name),
    tier: ["easy", "medium", "hard"].filter((tier) => groups.some((group) => group.tier === tier)),
    outcome: [...new Set(groups.flatMap(outcomesOf))].sort(),
  };
  for (const [id, values] of Object.entries(options)) $(id).append(...values.map((value) => new Option(value, value)));
  for (const id of ["search", ...Object.keys(options)]) $(id).oninput = showList;
  $("raw").oninput = () => $("list").querySelector("[aria-current]")?.click();
  showList();
}

// Charts are drawn as they come near the screen, so that a page of many runs opens at once.
const nearScreen = new IntersectionObserver((entries) => {
  for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
    nearScreen.unobserve(target);
    const { data, layout } = JSON.parse(target.dataset.chart);
    const axis = { automargin: true, zeroline: false, gridcolor: "#eceff3" };
    Plotly.newPlot(target, data, {
      ...layout,
      template: { layout: { xaxis: axis, yaxis: axis } },
      margin: { t: 8, r: 8, b: 8, l: 8 },
      font: { family: "system-ui, sans-serif", size: 12 },
      showlegend: true,
      legend: { orientation: "h", y: 1.02, yanchor: "bottom", traceorder: "normal" },
    }, { responsive: true, displayModeBar: false });
  }
}, { rootMargin: "3000px" });
for (const chart of document.querySelectorAll("[data-chart]")) nearScreen.observe(chart);
