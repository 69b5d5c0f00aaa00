// What the tab learns from TensorBoard, which shows it in an iframe of the same origin.

export function followTheme() {
  const body = window.parent.document.body;
  const apply = () => document.documentElement.classList.toggle("dark", body.classList.contains("dark-mode"));
  new MutationObserver(apply).observe(body, { attributes: true, attributeFilter: ["class"] });
  apply();
}

/** TensorBoard keeps the iframe running, out of sight, while another of its tabs is selected. */
export function isVisible() {
  const frame = window.frameElement;
  return !document.hidden && (!frame || frame.checkVisibility?.({ visibilityProperty: true }) !== false);
}
