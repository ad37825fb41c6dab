// patch makes an element equal to a freshly rendered one by changing only what
// differs, so that focus, typed text, open details and scroll positions stay. Children are
// paired by data-key, else in order. Elements with data-own belong to the script.
export function patch(element, fresh) {
  const focused = document.activeElement;
  patchNode(element, fresh);
  // Moving a row to its new rank takes the focus from it.
  if (focused !== document.activeElement && focused?.isConnected) focused.focus({ preventScroll: true });
}

function patchNode(node, fresh) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.nodeValue !== fresh.nodeValue) node.nodeValue = fresh.nodeValue;
    return;
  }
  if (node.matches("[data-own], input:focus, select:focus")) return;
  for (const name of node.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && name !== "open" && name !== "style") node.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  patchChildren(node, fresh);
}

const kind = (node) => `${node.nodeName} ${node.dataset?.key}`;

function patchChildren(parent, fresh) {
  const unpaired = Map.groupBy(parent.childNodes, kind);
  const children = [...fresh.childNodes].map((wanted) => {
    const old = unpaired.get(kind(wanted))?.shift();
    if (old) patchNode(old, wanted);
    return old ?? wanted;
  });
  for (const node of [...unpaired.values()].flat()) node.remove();

  // Where the order differs, text gives way: an element that moves loses its scroll position.
  let next = parent.firstChild;
  for (const child of children) {
    while (next && next !== child && next.nodeType === Node.TEXT_NODE && child.nodeType !== Node.TEXT_NODE) {
      const text = next;
      next = next.nextSibling;
      text.remove();
    }
    if (child === next) next = next.nextSibling;
    else parent.insertBefore(child, next);
  }
}
