// Hyperscript element builders. A string becomes a text node or an attribute value, never markup.

/** `h("a.link", {href}, "text")`. The attributes are optional; `on…` ones are listeners, and `style` is an object. */
export function h(selector, ...contents) {
  const [tag, ...classes] = selector.split(".");
  return populateElement(document.createElement(tag || "div"), classes, contents);
}

export function svg(selector, ...contents) {
  const [tag, ...classes] = selector.split(".");
  return populateElement(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, contents);
}

/** Replaces an element's children. Lists are flattened, and `false`, `null`, `undefined` and `""` are left out. */
export function setChildren(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

let lastId = 0;
export const generateElementId = () => `id-${++lastId}`;

function populateElement(element, classes, contents) {
  if (classes.length) element.classList.add(...classes);
  const attributes = contents[0]?.constructor === Object ? contents.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (value === undefined || value === false) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.entries(value).forEach((rule) => element.style.setProperty(...rule));
    else element.setAttribute(name, value === true ? "" : value);
  }
  return setChildren(element, contents);
}
