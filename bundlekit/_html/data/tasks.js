"use strict";
// Only one page of rows is ever in the document, and every value goes in as text.
(() => {
  const byId = (id) => document.getElementById(id);
  const { size, outcomes, kinds, names, rewards, ids } = JSON.parse(byId("task-data").textContent);
  const shared = outcomes.map(([verdict, split, errors, warnings, caveat]) => ({
    verdict, split, errors, warnings, caveat,
    words: [...errors, ...warnings, caveat].join(" ").toLowerCase(),
  }));
  const root = byId("tasks"), heads = [...root.querySelectorAll("th")];
  const filter = byId("task-filter"), verdict = byId("task-verdict"), split = byId("task-split");
  const previous = byId("task-previous"), next = byId("task-next");
  const outcome = (row) => shared[kinds[row]];
  const count = (number) => number.toLocaleString("en-US");

  const keys = {
    name: (row) => names[row].toLowerCase().replace(/\d+/g, (digits) => digits.padStart(12, "0")),
    verdict: (row) => ["fail", "incomplete", "pass"].indexOf(outcome(row).verdict),
    reward: (row) => rewards[row],
    split: (row) => outcome(row).split || null,
    findings: (row) => outcome(row).words.trim() || null,
    id: (row) => ids[row] || null,
  };
  const cells = {
    name: (row) => element("td", "name", names[row]),
    verdict: (row) => element("td", "outcome", element("span", `badge ${outcome(row).verdict}`, outcome(row).verdict)),
    reward: (row) => element("td", "number", rewards[row] === null ? "" : rewards[row].toFixed(3)),
    split: (row) => element("td", "split", outcome(row).split),
    findings: (row) => element(
      "td", "codes",
      ...outcome(row).errors.flatMap((code) => [element("code", "fail", code), " "]),
      ...outcome(row).warnings.flatMap((code) => [element("code", "", code), " "]),
      element("span", "", outcome(row).caveat),
    ),
    id: (row) => element("td", "id", ids[row]),
  };
  const lowered = names.map((name) => name.toLowerCase());
  let ordered = names.map((_, row) => row), shown = ordered, start = 0;

  function element(tag, className, ...children) {
    const made = document.createElement(tag);
    made.className = className;
    made.append(...children);
    return made;
  }

  function sort(head) {
    const sign = head.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    heads.forEach((each) => each.removeAttribute("aria-sort"));
    head.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const values = names.map((_, row) => keys[head.dataset.column](row));
    ordered = names.map((_, row) => row).sort((a, b) => {
      const x = values[a], y = values[b];
      // A blank goes last in either direction.
      return x === y ? a - b : x === null ? 1 : y === null ? -1 : x < y ? -sign : sign;
    });
    select();
  }

  function select() {
    const words = filter.value.toLowerCase().split(/\s+/).filter(Boolean)
      .map((word) => [word, /^(?:sha256:)?([0-9a-f]{6,12})[0-9a-f]*$/.exec(word)?.[1]]);
    const allowed = shared.map((each) =>
      (!verdict.value || each.verdict === verdict.value) && (!split?.value || each.split === split.value));
    shown = ordered.filter((row) => allowed[kinds[row]] && words.every(([word, id]) =>
      lowered[row].includes(word) || outcome(row).words.includes(word) || (id && ids[row].startsWith(id))));
    show(0);
  }

  function show(first) {
    start = first;
    const rows = shown.slice(start, start + size);
    root.querySelector("tbody").replaceChildren(
      ...rows.map((row) => element("tr", "", ...heads.map((head) => cells[head.dataset.column](row)))));
    const of = shown.length < names.length ? ` that match, out of ${count(names.length)}` : "";
    byId("task-status").textContent = rows.length
      ? `Tasks ${count(start + 1)}–${count(start + rows.length)} of ${count(shown.length)}${of}`
      : `None of the ${count(names.length)} tasks matches`;
    previous.disabled = start === 0;
    next.disabled = start + size >= shown.length;
  }

  for (const head of heads) {
    const button = element("button", "", head.textContent);
    button.addEventListener("click", () => sort(head));
    head.replaceChildren(button);
  }
  for (const control of [filter, verdict, split]) control?.addEventListener("input", select);
  previous.addEventListener("click", () => show(start - size));
  next.addEventListener("click", () => show(start + size));
  root.querySelectorAll(".controls").forEach((each) => { each.hidden = false; });
  select();
})();
