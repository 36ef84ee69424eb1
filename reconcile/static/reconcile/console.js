// Every page works without this script. It adds the browser's time zone, selection, refresh and keys.
"use strict";
(() => {
  const one = (selector, within = document) => within.querySelector(selector);
  const all = (selector, within = document) => [...within.querySelectorAll(selector)];
  const settings = document.body.dataset;

  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  if (zone) document.cookie = `reconcile_zone=${encodeURIComponent(zone)}; path=/; max-age=31536000; samesite=lax`;

  // On a phone, filters that are not in use are folded away.
  if (matchMedia("(max-width: 46rem)").matches) one("[data-fold]")?.removeAttribute("open");

  // Selection
  const boxes = () => all("input[data-select]");
  const chosen = () => boxes().filter((box) => box.checked);
  let lastClicked = null;

  function showSelection() {
    const count = chosen().length;
    for (const bar of all("[data-selection]")) bar.hidden = !count;
    for (const label of all("[data-count]")) label.textContent = count;
    for (const box of all("[data-select-all]")) {
      box.hidden = false;
      box.checked = count > 0 && count === boxes().length;
      box.indeterminate = count > 0 && !box.checked;
    }
  }

  function select(some, checked) {
    for (const box of some) box.checked = checked;
    showSelection();
  }

  document.addEventListener("click", ({ target, shiftKey }) => {
    if (target.matches("[data-select-all]")) select(boxes(), target.checked);
    if (!target.matches("[data-select]")) return;
    const ends = [boxes().indexOf(lastClicked), boxes().indexOf(target)].sort((a, b) => a - b);
    select(shiftKey && ends[0] >= 0 ? boxes().slice(ends[0], ends[1] + 1) : [], target.checked);
    lastClicked = target;
  });
  addEventListener("pageshow", showSelection);
  showSelection();

  // Enter in a dialog's field presses that dialog's own button, and not the first one of the form around it.
  document.addEventListener("keydown", (event) => {
    const dialog = event.target.matches("input, select") && event.target.closest("[popover]");
    if (event.key !== "Enter" || event.isComposing || !dialog) return;
    event.preventDefault();
    one(".primary, .danger", dialog)?.click();
  });

  // What was typed and selected is put back if the form is refused, or if a sign-in comes in between.
  const KEPT = `reconcile ${settings.user}`;
  const typed = (form) =>
    all("textarea[id], [type=text][id], [popover] input[id]", form).filter((field) => field.value !== field.defaultValue);
  document.addEventListener("submit", ({ target, submitter }) => {
    if (target.method !== "post" || submitter?.formMethod === "dialog" || !settings.user) return;
    const rows = all("tbody tr[id]");
    sessionStorage[KEPT] = JSON.stringify({
      path: location.pathname,
      text: Object.fromEntries(typed(target).map((field) => [field.id, field.value])),
      selected: chosen().map((box) => box.value),
      row: cursor()?.id,
      place: rows.indexOf(cursor()),
    });
    if (target.matches(".me form")) sessionStorage.removeItem(KEPT);
  });

  function putBack() {
    const kept = JSON.parse(sessionStorage[KEPT] ?? "null");
    sessionStorage.removeItem(KEPT);
    if (kept?.path !== location.pathname) return;
    const rows = all("tbody tr[id]");
    const row = rows.find(({ id }) => id === kept.row) ?? rows[Math.min(kept.place, rows.length - 1)];
    if (row) one("[data-open]", row)?.focus();
    if (one("[data-flash]:not(.is-bad)")) return;
    select(boxes().filter((box) => kept.selected.includes(box.value)), true);
    for (const [id, value] of Object.entries(kept.text)) {
      const field = document.getElementById(id);
      if (field && !field.value) edited.add(Object.assign(field, { value }));
    }
  }

  // Blank filters are left out of the URL, so that it stays short enough to share.
  document.addEventListener("formdata", ({ target, formData }) => {
    if (!target.matches(".filters")) return;
    for (const [name, value] of [...formData]) if (value === "") formData.delete(name);
  });

  // Refresh
  const edited = new WeakSet();
  document.addEventListener("input", ({ target }) => {
    if (!target.matches("[data-select], [data-select-all]")) edited.add(target);
  });
  const isEdited = (field) => edited.has(field) && field.value !== field.defaultValue;
  const FOCUSABLE = "a, button, input, select, textarea, summary, [tabindex]";
  const signature = (element) => `${element.closest("[id]").id} ${element.tagName} ${element.textContent}`;
  let pressed = false;
  for (const name of ["pointerdown", "pointerup", "pointercancel"]) {
    document.addEventListener(name, () => (pressed = name === "pointerdown"));
  }

  function isInUse(region) {
    const text = getSelection();
    if (pressed || one(":popover-open", region) || (!text.isCollapsed && region.contains(text.anchorNode))) return true;
    const fields = all("input:not([type=checkbox]), select, textarea", region);
    return fields.some((field) => isEdited(field) || field === document.activeElement);
  }

  function replace(region, fresh) {
    const focused = region.contains(document.activeElement) && signature(document.activeElement);
    const scrolled = all(".scroll", region).map((area) => area.scrollLeft);
    const twin = (element) => element.id && one(`#${CSS.escape(element.id)}`, fresh);
    for (const box of all("input[data-select]:checked", region)) {
      const row = box.closest("tr");
      if (twin(row)) one("[data-select]", twin(row)).checked = true;
      else {
        // A selected row that has left the list is kept, so that no action covers a row that cannot be seen.
        const body = one("tbody", fresh);
        row.classList.add("gone");
        one("[data-open]", row).parentNode.dataset.note = body.dataset.gone;
        body.append(row.cloneNode(true));
      }
    }
    for (const element of all("details[id], tr[data-cursor]", region)) {
      twin(element)?.toggleAttribute(element.matches("tr") ? "data-cursor" : "open", element.open ?? true);
    }
    region.replaceWith(fresh);
    all(".scroll", fresh).forEach((area, index) => (area.scrollLeft = scrolled[index] ?? 0));
    if (focused) all(FOCUSABLE, fresh).find((element) => signature(element) === focused)?.focus({ preventScroll: true });
  }

  const STALE_AFTER = 120000; // A part that is in use is left as it is, which matters only after a while.
  let failures = 0;
  let leftSince = null;
  let timer;
  async function refresh() {
    clearTimeout(timer);
    if (!document.hidden && one("[data-live]")) {
      try {
        const signal = AbortSignal.timeout(30000);
        const reply = await fetch(location.href, { headers: { "X-Refresh": "1" }, redirect: "manual", signal });
        if (!reply.ok) throw new Error(reply.status);
        const page = new DOMParser().parseFromString(await reply.text(), "text/html");
        leftSince = all("[data-live]").some(isInUse) ? (leftSince ?? Date.now()) : null;
        for (const region of all("[data-live]")) {
          const fresh = page.getElementById(region.id);
          if (fresh && !isInUse(region)) replace(region, document.adoptNode(fresh));
        }
        for (const count of all(".count")) count.textContent = page.getElementById(count.id)?.textContent ?? "";
        const held = page.getElementById("held");
        if (held && held.hidden !== one("#held").hidden) one("#held").replaceWith(held);
        showSelection();
        failures = 0;
      } catch {
        failures += 1;
      }
      const isStale = failures >= 2 || (leftSince !== null && Date.now() - leftSince > STALE_AFTER);
      one("#stale")?.toggleAttribute("hidden", !isStale);
    }
    schedule();
  }

  function schedule() {
    clearTimeout(timer);
    const waits = all("[data-live]").map((region) => Number(region.dataset.live || settings.refresh || 15));
    if (waits.length) timer = setTimeout(refresh, 1000 * Math.min(...waits));
  }

  if (one("[data-live]")) {
    schedule();
    document.addEventListener("visibilitychange", () => document.hidden || refresh());
  }

  // Keys
  const cursor = () => one("tr[data-cursor]");
  function point(row) {
    cursor()?.removeAttribute("data-cursor");
    row?.setAttribute("data-cursor", "");
  }
  document.addEventListener("focusin", ({ target }) => {
    const row = target.closest("tbody tr[id]");
    if (row) point(row);
  });

  function move(step) {
    const links = all("tbody [data-open]");
    const at = links.findIndex((link) => link.closest("tr") === cursor());
    links[at < 0 ? 0 : Math.max(0, Math.min(links.length - 1, at + step))]?.focus();
  }

  const box = () => cursor() && one("[data-select]", cursor());
  const KEYS = {
    j: () => move(1),
    k: () => move(-1),
    o: () => cursor() && one("[data-open]", cursor())?.click(),
    x: () => box()?.click(),
    Escape: () => select(boxes(), false),
  };

  function press(keys) {
    const control = all("[data-key]").find((element) => element.dataset.key === keys && !element.disabled);
    if (!control) return false;
    if (control.closest("[data-selection]") && !chosen().length) {
      if (!box()) return false;
      box().click();
    }
    if (control.matches("input")) control.select();
    else control.click();
    return true;
  }

  let goUntil = 0;
  document.addEventListener("keydown", (event) => {
    const { key, target, timeStamp } = event;
    if (!("shortcuts" in settings) || event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
    if (target.matches("input:not([type=checkbox]), textarea, select")) {
      if (key === "Escape") target.blur();
      return;
    }
    if (one(":popover-open")) return;
    const going = timeStamp < goUntil;
    goUntil = key === "g" && !going ? timeStamp + 1500 : 0;
    if (!going && Object.hasOwn(KEYS, key)) KEYS[key]();
    else if (!event.repeat && press(going ? `g ${key}` : key)) event.preventDefault();
  });

  putBack();
})();

// The command palette. Its commands are the page's own controls, so it can offer nothing that the page does not.
(() => {
  const palette = document.getElementById("palette");
  if (!palette) return;
  const [input, list, status] = ["input", "[role=listbox]", "[role=status]"].map((part) => palette.querySelector(part));
  const words = palette.dataset;
  const CONTROLS = "main :is(button, a.button, .tabs a, .periods a)";
  const textOf = (element) => element?.textContent.trim().replace(/\s+/g, " ") ?? "";
  const make = (tag, attributes, ...children) => {
    const element = document.createElement(tag);
    for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
    element.append(...children);
    return element;
  };
  let commands = [];
  let results = [];
  let choices = [];
  let place = 0;
  let timer;
  let asking;

  function isOffered(control) {
    if (control.disabled || control.closest("[hidden], [popover], .unseen, [aria-hidden]")) return false;
    return Boolean(textOf(control)) && (control.checkVisibility() || Boolean(control.closest("details")));
  }

  function describe(control) {
    const owner = control.closest("tr, .stage, section[aria-label]");
    const about = owner?.getAttribute("aria-label") ?? textOf(owner?.querySelector("h2, th, [data-open]"));
    // One Enter on a half-typed word must not approve or pause. It does only what one key could do anyway.
    const waits = control.type === "submit" && control.form?.method === "post" && !control.dataset.key;
    return { label: textOf(control), about, waits, keys: control.dataset.key };
  }

  function commandFor(control) {
    const { label, about, waits, keys } = describe(control);
    const isTwin = (other) => isOffered(other) && textOf(other) === label && describe(other).about === about;
    const run = () => {
      // A refresh may have replaced the control since the palette opened.
      const twins = control.isConnected ? [control] : [...document.querySelectorAll(CONTROLS)].filter(isTwin);
      if (twins.length !== 1) return;
      for (let fold = twins[0].closest("details"); fold; fold = fold.parentNode.closest("details")) fold.open = true;
      twins[0].focus();
      if (!waits) twins[0].click();
    };
    return { group: words.actions, label, about, keys, run, hint: [about, waits && words.confirm].filter(Boolean).join(" · ") };
  }

  const going = (group, label, url, more) => ({ group, label, run: () => location.assign(url), ...more });

  function gather() {
    const pages = [...document.querySelectorAll("#menu a, .me > a")];
    commands = [
      ...[...document.querySelectorAll(CONTROLS)].filter(isOffered).map(commandFor),
      ...pages.map((link) => going(words.pages, link.title || textOf(link.firstChild), link.href, { keys: link.dataset.key })),
    ];
  }

  function point(at) {
    const options = list.querySelectorAll("[role=option]");
    place = (at + options.length) % options.length;
    options.forEach((option, index) => option.setAttribute("aria-selected", index === place));
    input.setAttribute("aria-activedescendant", options[place].id);
    options[place].scrollIntoView({ block: "nearest" });
  }

  // Results go last, so that their arrival never moves the choice that Enter is about to run.
  function show(at = 0) {
    const text = input.value.trim();
    const typed = text.toLowerCase().split(/\s+/);
    const holds = (text) => (word) => text.toLowerCase().includes(word);
    const fits = ({ label, about }) => typed.some(holds(label)) && typed.every(holds(`${label} ${about ?? ""}`));
    const search = going(words.work, words.everything, `${words.search}?${new URLSearchParams({ q: text, list: 1 })}`);
    const begins = ({ label }) => label.toLowerCase().startsWith(typed[0]);
    const best = commands.filter(fits).sort((a, b) => begins(b) - begins(a));
    const kinds = [...new Set(best.map(({ group }) => group))];
    choices = [...kinds.flatMap((kind) => best.filter(({ group }) => group === kind)), ...(text ? [search, ...results] : [])];
    const groups = new Map();
    choices.forEach(({ group, label, hint, keys }, index) => {
      if (!groups.has(group)) {
        const heading = make("div", { "aria-hidden": true }, group);
        groups.set(group, make("div", { role: "group", "aria-label": group }, heading));
      }
      const parts = [make("span", {}, label), make("small", {}, hint ?? "")];
      if (keys && "shortcuts" in document.body.dataset) parts.push(make("kbd", { "aria-hidden": true }, keys));
      groups.get(group).append(make("div", { role: "option", id: `choice-${index}`, "data-place": index }, ...parts));
    });
    list.replaceChildren(...groups.values());
    status.textContent = `${words.found} ${choices.length}`;
    point(at);
  }

  async function suggest() {
    const { signal } = (asking = new AbortController());
    try {
      const reply = await fetch(`${words.suggestions}?${new URLSearchParams({ q: input.value })}`, { redirect: "manual", signal });
      const { items } = await reply.json();
      results = items.map(({ label, hint, url }) => going(words.work, label, url, { hint }));
      show(place);
    } catch {
      if (!signal.aborted) status.textContent = words.failed;
    }
  }

  function forget() {
    clearTimeout(timer);
    asking?.abort();
    results = [];
  }

  function run(choice) {
    palette.close();
    choice.run();
  }

  function open() {
    forget();
    gather();
    input.value = "";
    palette.showModal();
    show();
  }

  input.addEventListener("input", ({ isComposing }) => {
    forget();
    show();
    if (!isComposing && input.value.trim().length > 1) timer = setTimeout(suggest, 250);
  });
  input.addEventListener("compositionend", () => input.dispatchEvent(new Event("input")));
  palette.addEventListener("keydown", (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.key === "Escape") event.stopPropagation(); // It closes the palette, and keeps the page's selection.
    if (event.isComposing || !(step || event.key === "Enter")) return;
    event.preventDefault();
    if (step) point(place + step);
    else run(choices[place]);
  });
  palette.addEventListener("click", ({ target }) => {
    const option = target.closest("[role=option]");
    if (option) run(choices[option.dataset.place]);
    else if (target === palette) palette.close();
  });
  document.addEventListener("keydown", (event) => {
    if (event.key?.toLowerCase() !== "k" || !(event.ctrlKey || event.metaKey) || event.altKey || event.shiftKey) return;
    event.preventDefault();
    if (palette.open) palette.close();
    else open();
  });
  for (const button of document.querySelectorAll("[data-palette]")) {
    button.hidden = false;
    button.addEventListener("click", open);
    if (/Mac|iPhone|iPad/.test(navigator.platform)) button.querySelector("kbd").textContent = "⌘K";
  }
})();
