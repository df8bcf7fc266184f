// Shows one prompt at a time, and keeps the votes in this browser. Text enters the page only as textContent.
"use strict";

const element = (id) => document.getElementById(id);
const { comparison, question, items } = JSON.parse(element("data").textContent);
const choiceButtons = [...document.querySelectorAll("[data-choice]")];
const storageKey = `keel-votes-1-${comparison}`;

function newState() {
  const bytes = [...crypto.getRandomValues(new Uint8Array(8))];
  const id = bytes.map((byte) => byte.toString(16).padStart(2, "0")).join("");
  return { id, judge: "", language: "", at: 0, votes: {}, saved: false };
}

let state = newState();
let canStore = true;

function withStorage(use) {
  try {
    if (canStore) use(localStorage);
  } catch {
    canStore = false;
  }
}

function load() {
  withStorage((storage) => {
    state = JSON.parse(storage.getItem(storageKey)) ?? state;
  });
}

// Another tab may have voted meanwhile, so each change starts from what is stored, but at this tab's prompt.
function update(change) {
  const { at, language } = state;
  load();
  Object.assign(state, { at, language });
  change();
  withStorage((storage) => storage.setItem(storageKey, JSON.stringify(state)));
  show();
  if (state.at !== at) scrollTo(0, 0);
}

// The indices of the items in the chosen language.
const offered = () => [...items.keys()].filter((i) => !state.language || items[i].language === state.language);
const unjudged = () => offered().filter((i) => !state.votes[i]);
const hasVotes = () => Object.keys(state.votes).length > 0;

function show() {
  const indices = offered();
  const place = indices.indexOf(state.at);
  const item = items[state.at];
  const vote = state.votes[state.at];
  const judged = indices.length - unjudged().length;
  const language = item.language && ` · ${item.language}`;
  element("place").textContent = `Prompt ${place + 1} of ${indices.length}${language}`;
  for (const part of ["prompt", "first", "second"]) element(part).textContent = item[part];
  for (const side of ["first", "second"]) element(`${side}-panel`).classList.toggle("chosen", vote === side);
  for (const button of choiceButtons) button.setAttribute("aria-pressed", button.dataset.choice === vote);
  element("previous").disabled = place === 0;
  element("next").disabled = place === indices.length - 1;
  element("clear").disabled = !vote;
  element("save").disabled = !hasVotes();
  Object.assign(element("bar"), { max: indices.length, value: judged });
  element("count").textContent = `${judged} of ${indices.length} judged`;
  if (element("judge").value !== state.judge) element("judge").value = state.judge;
  element("language").value = state.language;
  element("forgetful").hidden = canStore;
  element("status").hidden = !state.saved && judged < indices.length;
  element("status").textContent = state.saved
    ? "Your votes are saved among your downloads. Send that file back."
    : "That was the last one. Save your votes, and send the file back.";
}

function choose(choice) {
  update(() => {
    state.votes[state.at] = choice;
    state.saved = false;
    const open = unjudged();
    state.at = open.find((i) => i > state.at) ?? open[0] ?? state.at;
  });
}

function move(step) {
  update(() => {
    const indices = offered();
    state.at = indices[indices.indexOf(state.at) + step] ?? state.at;
  });
}

function save() {
  update(() => (state.saved = true));
  const judge = state.judge.trim();
  const votes = Object.entries(state.votes).map(([index, choice]) => ({ item: Number(index) + 1, choice }));
  const file = { format: "keel-votes", version: 1, comparison, judge, judge_id: state.id, votes };
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([`${JSON.stringify(file, null, 1)}\n`], { type: "application/json" }));
  link.download = `votes-${judge.replace(/[^\p{L}\p{N}]+/gu, "-") || state.id}-${comparison.slice(0, 6)}.json`;
  link.click();
}

for (const button of choiceButtons) button.onclick = () => choose(button.dataset.choice);
element("previous").onclick = () => move(-1);
element("next").onclick = () => move(1);
element("save").onclick = save;
element("clear").onclick = () =>
  update(() => {
    delete state.votes[state.at];
    state.saved = false;
  });
element("restart").onclick = () => {
  load();
  const warning = state.saved ? "Remove the saved votes from this browser?" : "Discard the votes that are not saved?";
  if (!hasVotes() || confirm(warning)) update(() => (state = newState()));
};
element("judge").oninput = ({ target }) => update(() => (state.judge = target.value));
element("language").onchange = ({ target }) => {
  target.blur();
  update(() => {
    state.language = target.value;
    state.at = unjudged()[0] ?? offered()[0];
  });
};

// A shortcut presses its button. On some keyboards a digit needs Shift, and a letter is not a Latin one.
addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.altKey || event.metaKey) return;
  if (event.target.matches("input, select")) {
    if (event.key === "Enter" || event.key === "Escape") event.target.blur();
    return;
  }
  const key = /^(\w|Arrow\w+)$/.test(event.key) ? event.key : event.code.replace(/^(Digit|Key)/, "");
  const buttons = [...document.querySelectorAll("[aria-keyshortcuts]")];
  const button = buttons.find((one) => one.getAttribute("aria-keyshortcuts").toUpperCase() === key.toUpperCase());
  if (!button) return;
  event.preventDefault();
  // A key that is held down must not vote on prompts that nobody has read.
  if (!event.repeat || key.startsWith("Arrow")) button.click();
});
addEventListener("beforeunload", (event) => {
  if (!canStore && !state.saved && hasVotes()) event.preventDefault();
});

element("question").textContent = question;
const languages = [...new Set(items.map((item) => item.language))];
for (const name of languages.filter(Boolean)) element("language").add(new Option(name, name));
element("languages").hidden = languages.length < 2;
load();
update(() => {});
