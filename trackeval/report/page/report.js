// The page is complete without this script, which only filters, folds and enlarges.
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const viewer = document.querySelector("dialog");
const AT_FIRST = { short: 28, long: 8, drawn: 6 };
let opened = { samples: [], at: 0, view: "All" };
document.documentElement.classList.add("scripted");

function matching(gallery) {
  const chosen = all("select", gallery).map((each) => each.value).filter(Boolean);
  return all(".sample", gallery).filter(({ dataset }) =>
    chosen.every((key) => key === dataset.state || dataset.tags.split(" ").includes(key)));
}

function filter(gallery, whole = false) {
  const found = matching(gallery), rest = gallery.querySelector(".rest");
  const most = whole ? Infinity : AT_FIRST[gallery.querySelector(".samples").classList[1]];
  const shown = new Set(found.slice(0, most));
  for (const sample of all(".sample", gallery)) sample.hidden = !shown.has(sample);
  gallery.querySelector("output").value = `${found.length} sample${found.length === 1 ? "" : "s"}`;
  rest.hidden = found.length <= most;
  rest.textContent = `Show all ${found.length}`;
}

// Show a group's samples in the state that it names, or else in the first that has any.
function choose(gallery, { choose: key, state }) {
  for (const each of all("select", gallery)) each.value = key.startsWith(`${each.name}-`) ? key : "";
  const states = gallery.querySelector("[name=state]");
  if (states) states.value = state || matching(gallery)[0].dataset.state;
  filter(gallery);
  gallery.scrollIntoView();
  matching(gallery)[0]?.focus({ preventScroll: true });
}

function show(at, view = opened.view) {
  opened = { ...opened, at: Math.max(0, Math.min(at, opened.samples.length - 1)), view };
  const copy = opened.samples[opened.at].cloneNode(true), panes = all(".pane", copy);
  copy.hidden = false;
  copy.removeAttribute("tabindex");
  for (const each of all("[id]", copy)) each.id += "-large";
  for (const each of all("use", copy)) each.setAttribute("href", `${each.getAttribute("href")}-large`);
  const views = panes.length ? ["All", ...panes.map((pane) => pane.dataset.caption)] : [];
  const alone = views.indexOf(view) > 0;
  for (const pane of panes) pane.hidden = alone && pane.dataset.caption !== view;
  copy.classList.toggle("alone", alone);
  viewer.querySelector(".views").replaceChildren(...views.map((name, number) => {
    const button = document.createElement("button");
    button.textContent = `${number + 1} ${name}`;
    button.dataset.view = name;
    button.ariaPressed = name === (alone ? view : "All");
    return button;
  }));
  viewer.querySelector("output").value = `${opened.at + 1} of ${opened.samples.length}`;
  viewer.querySelector(".shown").replaceChildren(copy);
  viewer.scrollTop = 0;
}

function enlarge(sample) {
  opened.samples = matching(sample.closest(".gallery"));
  show(opened.samples.indexOf(sample));
  viewer.showModal();
}

function reveal(id) {
  const target = document.getElementById(id || "verdict");
  if (target?.matches("details")) target.open = true;
}

document.addEventListener("click", ({ target }) => {
  const button = target.closest("button"), sample = target.closest(".gallery .sample");
  const link = target.closest("a");
  if (link) reveal(link.hash.slice(1));
  else if (target === viewer || button?.matches(".close")) viewer.close();
  else if (sample && !target.closest("audio") && getSelection().isCollapsed) enlarge(sample);
  else if (!button) return;
  else if (button.matches(".more")) button.closest(".grid-table").classList.add("whole");
  else if (button.matches(".rest")) filter(button.closest(".gallery"), true);
  else if (button.dataset.step) show(opened.at + Number(button.dataset.step));
  else if (button.dataset.view) show(opened.at, button.dataset.view);
  else {
    const gallery = button.closest(".set").querySelector(".gallery");
    if (gallery) choose(gallery, button.dataset);
  }
});

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (event.altKey || event.ctrlKey || event.metaKey || target.matches("audio")) return;
  const step = { ArrowLeft: -1, ArrowRight: 1 }[key], view = all(".views button")[key - 1];
  if (viewer.open && step) show(opened.at + step);
  else if (viewer.open && view) show(opened.at, view.dataset.view);
  else if (key === "Enter" && target.matches(".gallery .sample")) enlarge(target);
  else return;
  event.preventDefault();
});

document.addEventListener("change", ({ target }) => filter(target.closest(".gallery")));

viewer.addEventListener("close", () => {
  if (viewer.open) return;
  viewer.querySelector(".shown").replaceChildren();
  opened.samples[opened.at].focus();
});

// After Back, a browser restores the filters' values and fires no event of theirs.
function start() {
  for (const gallery of all(".gallery")) filter(gallery);
  reveal(location.hash.slice(1));
}
addEventListener("pageshow", () => setTimeout(start));
addEventListener("beforeprint", () => all("details").forEach((each) => (each.open = true)));
start();
