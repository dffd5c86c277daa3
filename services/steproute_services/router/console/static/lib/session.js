// The signed-in API key and its identity.

import { ROLES } from "./enums.js";
import { getUrlParams } from "./url.js";

const STORAGE_KEY = "steproute.key";

export const session = {
  /** The response of `WhoAmI`, once signed in. */
  identity: null,

  get key() {
    return sessionStorage.getItem(STORAGE_KEY) ?? localStorage.getItem(STORAGE_KEY);
  },

  /** The selected workspace. Only an operator can have more than one. */
  get workspace() {
    return getUrlParams().get("workspace") || this.identity.workspace || this.identity.workspaces[0] || "";
  },

  storeKey(key, { persistent = false } = {}) {
    (persistent ? localStorage : sessionStorage).setItem(STORAGE_KEY, key);
  },

  /** Stores a rotated secret in the storage that holds the current one. */
  replaceKey(key) {
    this.storeKey(key, { persistent: !sessionStorage.getItem(STORAGE_KEY) });
  },

  clearKey() {
    sessionStorage.removeItem(STORAGE_KEY);
    localStorage.removeItem(STORAGE_KEY);
  },

  /** Returns whether the key has at least `role`. It only selects what to display: the server authorizes every request. */
  hasRole(role) {
    return ROLES.indexOf(this.identity.role) >= ROLES.indexOf(role);
  },
};
