// Makes elements, and brings the page up to date with them. Every string goes in as a text
// node or an attribute's value, never as markup.

export const $ = (selector) => document.querySelector(selector);

const svgTags = ["svg", "path"];
const given = (value) => value != null && value !== false && value !== "";

// element leaves out attributes and children that are null, false or empty.
export function element(tag, attributes, ...children) {
  const made = svgTags.includes(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (given(value)) made.setAttribute(name, value);
  }
  made.append(...children.flat().filter(given));
  return made;
}

// small joins the parts that are given into a line of small print.
export function small(...parts) {
  const text = parts.filter(Boolean).join(", ");
  return text && element("small", {}, text);
}

// draw makes an element's children like the wanted ones, and changes only what differs. So focus,
// selected text and scroll positions outlast it. Children that may change places need a data-key.
export function draw(parent, ...wanted) {
  const present = Map.groupBy(parent.childNodes, identity);
  const children = wanted.flat().filter(given).map((child) => {
    const model = child instanceof Node ? child : new Text(child);
    const kept = present.get(identity(model))?.shift();
    return kept ? update(kept, model) : model;
  });
  for (const unused of [...present.values()].flat()) unused.remove();
  arrange(parent, children);
}

const identity = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;

function update(node, model) {
  if (node.isEqualNode(model)) return node;
  if (node instanceof Text) return Object.assign(node, { data: model.data });
  for (const name of node.getAttributeNames()) {
    if (!model.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of model.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  draw(node, ...model.childNodes);
  return node;
}

// arrange puts children in order. Moving one would drop its focus and selection, so the others
// move around the one that is in use.
function arrange(parent, children) {
  const holding = (node) => children.find((child) => child.contains(node));
  const selection = getSelection();
  const inUse = holding(document.activeElement) ?? holding(selection.isCollapsed ? null : selection.anchorNode);
  let place = parent.firstChild;
  for (const child of children) {
    if (child === place || child === inUse) place = child.nextSibling;
    else parent.insertBefore(child, place);
  }
}
