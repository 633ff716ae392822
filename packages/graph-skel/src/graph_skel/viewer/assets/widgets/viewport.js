// A diagram on the page: fitted to its frame, and open to zoom, pan, clicks and keys.

// Fitting enlarges a small diagram no further than this.
const LARGEST_FIT = 1.35;
const LARGEST_ZOOM = 4;
const ZOOM_STEP = 1.25;
// Below the first scale a card's notes cannot be read, and at the second they can.
const LEGIBLE_SCALE = 0.7;
const READING_SCALE = 0.9;
// A pointer that moves further than this many pixels drags, and does not click.
const DRAG_DISTANCE = 4;

/** The element for a `shape`. It keeps the shape's `group`, or the `groups` that an edge joins. */
function elementOf(part) {
  if (typeof part === "string") return part;
  const { name, attributes, children, group, groups } = part;
  const element = Object.assign(document.createElementNS(SVG, name), { group, groups });
  for (const [key, value] of Object.entries(attributes))
    element.setAttribute(key, attributeText(value));
  if (group && !group.isUnpinned) Object.assign(element, { tabIndex: 0, role: "button" });
  element.append(...children.map(elementOf));
  return element;
}

class Viewport {
  /** The scale that the person chose, or null for as long as the whole diagram is fitted. */
  #zoom = null;

  /** Fill `stage`. `onPick(group, event)` hears of each click or Enter, with no group beside a card. */
  constructor(stage, onPick) {
    this.frame = tag("div", { className: "diagram", tabIndex: -1 });
    /** For the page to put in a toolbar, where they cover no card. */
    this.controls = tag(
      "div",
      { className: "zoom", onkeydown: (event) => void this.#zoomByKey(event) },
      button("−", () => this.#zoomBy(1 / ZOOM_STEP), { ariaLabel: "Zoom out", title: "−" }),
      button("+", () => this.#zoomBy(ZOOM_STEP), { ariaLabel: "Zoom in", title: "+" }),
      button("Fit", () => this.#zoomBy(0), { title: "0" }),
    );
    stage.classList.add("stage");
    stage.replaceChildren(this.frame);
    new ResizeObserver(() => this.#resize()).observe(stage);
    this.#listenToPointer(onPick);
    this.#listenToKeys(onPick);
  }

  /** Show the shape `svg` in the place of the last, at the same zoom. */
  show(svg) {
    const { scrollLeft, scrollTop } = this.frame;
    const hadFocus = this.frame.contains(document.activeElement);
    this.size = svg.attributes;
    this.frame.replaceChildren(elementOf(svg));
    this.#resize();
    this.frame.scrollTo(scrollLeft, scrollTop);
    if (hadFocus) this.focus();
  }

  /** Outline the cards of the `chosen` groups, and fade the edges that touch none of them. */
  highlight(chosen) {
    const isChosen = (group) => chosen.includes(group);
    for (const element of this.frame.querySelectorAll("g")) {
      if (element.group) element.classList.toggle("chosen", isChosen(element.group));
      if (element.groups)
        element.classList.toggle("aside", chosen.length > 0 && !element.groups.some(isChosen));
    }
  }

  /** Zoom in on the top of the diagram, if it is too small to read. */
  enlarge() {
    const { x, y, width } = this.frame.firstChild.getBoundingClientRect();
    if (this.#scale < LEGIBLE_SCALE)
      this.#zoomBy(READING_SCALE / this.#scale, { x: x + width / 2, y });
  }

  /** Scroll to the card of `group`, if there is one. */
  reveal(group) {
    this.#resize();
    this.#cardOf(group)?.scrollIntoView({ block: "nearest", inline: "nearest" });
  }

  /** Give the keyboard to the card of `group`, or else to the diagram as a whole. */
  focus(group) {
    (this.#cardOf(group) ?? this.frame).focus();
  }

  #cardOf(group) {
    return group && [...this.frame.querySelectorAll("g")].findLast((card) => card.group === group);
  }

  get #fit() {
    const { offsetWidth, offsetHeight } = this.frame;
    return Math.min(LARGEST_FIT, offsetWidth / this.size.width, offsetHeight / this.size.height);
  }

  get #scale() {
    return Math.max(this.#zoom ?? 0, this.#fit);
  }

  #resize() {
    const scale = this.#scale;
    this.frame.classList.toggle("zoomed", scale > this.#fit);
    for (const side of ["width", "height"])
      this.frame.firstChild.style[side] = `${scale * this.size[side]}px`;
  }

  /** Zoom, though not out past the fit. The point `about`, by default the middle, stays in place. */
  #zoomBy(factor, about) {
    const [svg, room] = [this.frame.firstChild, this.frame.getBoundingClientRect()];
    const { x, y } = about ?? { x: room.x + room.width / 2, y: room.y + room.height / 2 };
    const before = svg.getBoundingClientRect();
    const wanted = Math.min(LARGEST_ZOOM, factor * this.#scale);
    this.#zoom = wanted > this.#fit + 1e-6 ? wanted : null;
    this.#resize();
    const after = svg.getBoundingClientRect();
    const growth = after.width / before.width;
    this.frame.scrollBy(
      after.x + growth * (x - before.x) - x,
      after.y + growth * (y - before.y) - y,
    );
  }

  #listenToPointer(onPick) {
    const { frame } = this;
    let grip = null;
    let hasDragged = false;
    frame.onpointerdown = (event) => {
      hasDragged = false;
      // A finger scrolls by itself, and a scroll bar belongs to the browser.
      const isOnBar =
        event.target === frame &&
        (event.offsetX >= frame.clientWidth || event.offsetY >= frame.clientHeight);
      const canPan = frame.matches(".zoomed") && event.pointerType !== "touch" && !isOnBar;
      const { scrollLeft, scrollTop } = frame;
      grip = canPan ? { x: event.x, y: event.y, scrollLeft, scrollTop } : null;
    };
    frame.onpointermove = (event) => {
      if (!grip || event.buttons !== 1) return;
      const [dx, dy] = [event.x - grip.x, event.y - grip.y];
      hasDragged ||= Math.hypot(dx, dy) > DRAG_DISTANCE;
      if (!hasDragged) return;
      frame.setPointerCapture(event.pointerId);
      frame.scrollTo(grip.scrollLeft - dx, grip.scrollTop - dy);
    };
    frame.onclick = (event) => {
      if (!hasDragged) onPick(event.target.closest("g")?.group, event);
    };
    // A touchpad's pinch arrives as the wheel with Ctrl.
    frame.onwheel = (event) => {
      if (!event.ctrlKey && !event.metaKey) return;
      event.preventDefault();
      this.#zoomBy(ZOOM_STEP ** clamp(-event.deltaY / 25, -1, 1), event);
    };
  }

  #zoomByKey({ key, ctrlKey, metaKey }) {
    const factors = { "+": ZOOM_STEP, "=": ZOOM_STEP, "-": 1 / ZOOM_STEP, 0: 0 };
    if (key in factors && !ctrlKey && !metaKey) this.#zoomBy(factors[key]);
  }

  #listenToKeys(onPick) {
    // A handler that returned false would cancel the key, and Tab with it.
    this.frame.onkeydown = (event) => {
      const { key, target } = event;
      this.#zoomByKey(event);
      if (key === "Escape") this.focus();
      if (!target.group || !["Enter", " "].includes(key)) return;
      event.preventDefault();
      onPick(target.group, event);
      // With Shift, more cards are about to be picked.
      if (!event.shiftKey) byId("panel").focus();
    };
  }
}
