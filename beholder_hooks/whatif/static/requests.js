// Requests to the server, with a lost connection put in plain words.

import { post } from "../shared/api.js";

/**
 * @param {string} route
 * @param {object} body
 * @returns {Promise<any>}
 */
export async function request(route, body) {
  try {
    return await post(route, body);
  } catch (error) {
    if (!(error instanceof TypeError)) throw error;
    throw new Error(
      `The server at ${location.host} cannot be reached. Check that it is still running, and try again. ` +
        "This page keeps your edits until you reload it.",
    );
  }
}
