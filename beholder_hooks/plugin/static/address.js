// Keeps the run, the step and the view in TensorBoard's URL, so that a link shows what its sender saw.

const PREFIX = "p.beholder."; // TensorBoard's namespace for a plugin's own parameters

export function readAddress(hash = window.parent.location.hash) {
  const parameters = new URLSearchParams(hash.slice(1));
  const own = [...parameters].filter(([key]) => key.startsWith(PREFIX));
  return Object.fromEntries(own.map(([key, value]) => [key.slice(PREFIX.length), value]));
}

/** Our own writes do not count: replaceState() fires no event. */
export function onPaste(follow) {
  const left = new AbortController();
  const changed = ({ newURL }) => {
    const address = readAddress(new URL(newURL).hash);
    if (Object.keys(address).length) follow(address);
  };
  window.parent.addEventListener("hashchange", changed, { signal: left.signal });
  window.addEventListener("pagehide", ({ persisted }) => persisted || left.abort());
}

export function writeAddress(values) {
  const { location, history } = window.parent;
  const others = location.hash.slice(1).split("&").filter((part) => !part.startsWith(PREFIX));
  if (others[0] !== "beholder") return;
  const own = Object.entries(values).filter(([, value]) => value !== null && value !== undefined && value !== "");
  const hash = `#${[...others, ...own.map(([key, value]) => `${PREFIX}${key}=${encodeURIComponent(value)}`)].join("&")}`;
  if (hash !== location.hash) history.replaceState(history.state, "", location.pathname + location.search + hash);
}
