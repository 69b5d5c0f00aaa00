// Requests to the plugin. URLs are relative, so they work under --path_prefix.

export function url(route, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value !== null && value !== undefined);
  return `./${route}?${new URLSearchParams(given)}`;
}

async function answer(request) {
  const response = await request;
  const content = await response.json().catch(() => ({ error: `TensorBoard answered ${response.status}` }));
  if (!response.ok || content.error) throw new Error(content.error);
  return content;
}

export const get = (route, query) => answer(fetch(url(route, query)));

export function post(route, body, options = {}) {
  const headers = { "Content-Type": "application/json" };
  return answer(fetch(url(route), { method: "POST", headers, body: JSON.stringify(body), ...options }));
}
