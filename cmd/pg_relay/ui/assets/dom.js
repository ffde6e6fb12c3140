// Building and updating the page. A string only ever becomes a text node or an attribute's value.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false && value != null) element.setAttribute(name, value === true ? '' : value);
  }
  element.append(...children.flat(Infinity).filter(child => child !== false && child != null));
  return element;
}

export const h = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS('http://www.w3.org/2000/svg', tag), attributes, children);

// Gives parent these children, keeping the nodes it has where it can, and with them focus, scrolling and typed text.
export function render(parent, ...children) {
  patchChildren(parent, h('div', {}, children));
}

function patchChildren(current, wanted) {
  const children = [...wanted.childNodes];
  children.forEach((child, i) => {
    const old = current.childNodes[i];
    if (!old) current.append(child);
    else if (old.nodeName !== child.nodeName) old.replaceWith(child);
    else if (!old.isEqualNode(child)) patch(old, child);
  });
  while (current.childNodes.length > children.length) current.lastChild.remove();
}

function patch(old, wanted) {
  if (old.nodeType === Node.TEXT_NODE) {
    old.data = wanted.data;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (!wanted.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const {name, value} of wanted.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  patchChildren(old, wanted);
}
