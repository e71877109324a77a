// Builds the page from nodes. A string always becomes text, so no key name can become markup.

/**
 * @template {Element} E
 * @param {E} element
 * @param {Record<string, string | number>} attributes
 * @param {Child[]} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  for (const child of children) if (child) element.append(child);
  return element;
}

/** @type {(tag: string, classes?: string, ...children: Child[]) => HTMLElement} */
export const html = (tag, classes = "", ...children) =>
  fill(document.createElement(tag), classes ? { class: classes } : {}, children);

/** @type {(tag: string, attributes: Record<string, string | number>, ...children: Child[]) => SVGElement} */
export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** @type {(x: number, y: number, anchor: string, text: string) => SVGElement} */
export const label = (x, y, anchor, text) => svg("text", { x, y, "text-anchor": anchor }, text);

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/**
 * A hidden frame has no width, and nothing can be scaled to that.
 * @param {HTMLElement} element
 */
export const widthOf = (element) => Math.max(100, element.clientWidth);

/**
 * Changes only what differs, so that a selection, a tooltip or a click outlasts a refresh.
 * @param {Node} parent
 * @param {Child[]} children
 */
export function show(parent, children) {
  const wanted = fill(document.createElement("div"), {}, children).childNodes;
  const old = [...parent.childNodes];
  old.slice(wanted.length).forEach((node) => node.remove());
  [...wanted].forEach((node, index) => {
    const present = old[index];
    if (!present) parent.appendChild(node);
    else if (present.isEqualNode(node)) return;
    else if (present instanceof Element && node instanceof Element && present.tagName === node.tagName) {
      for (const name of present.getAttributeNames()) present.removeAttribute(name);
      for (const attribute of [...node.attributes]) {
        // The page's policy allows styles only through the style object.
        if (attribute.name !== "style") present.setAttribute(attribute.name, attribute.value);
        else if (present instanceof HTMLElement) present.style.cssText = attribute.value;
      }
      show(present, [...node.childNodes]);
    } else present.replaceWith(node);
  });
}

/** @type {(value: string, caption: string, extra?: Child) => HTMLElement} */
export const figure = (value, caption, extra = null) =>
  html("p", "figure", html("b", "", value), html("small", "", caption), extra);

/** @param {string} text */
export const empty = (text) => html("p", "empty", text);
