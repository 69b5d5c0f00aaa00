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

// Behind a proxy that rewrites Host, the server knows its own page by a token that no other origin can fetch.
let token = "";

export async function post(route, body, options = {}) {
  const send = () => {
    const headers = { "Content-Type": "application/json", ...(token && { "X-Beholder-Token": token }) };
    return fetch(url(route), { method: "POST", headers, body: JSON.stringify(body), ...options });
  };
  const [used, response] = [token, await send()];
  if (response.status !== 403) return answer(response);
  token = await get("token").then((reply) => reply.token, () => used);
  return answer(token === used ? response : send());
}
