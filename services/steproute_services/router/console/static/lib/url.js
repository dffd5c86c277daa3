// The view state is stored in the URL fragment, as `#/page?name=value`, so that every view can be linked to.

export const getPageName = () => location.hash.match(/^#\/([^?]*)/)?.[1] ?? "";

export const getUrlParams = () => new URLSearchParams(location.hash.match(/\?(.*)/)?.[1]);

/** Returns the URL of `page` in the current workspace, with `values` as its parameters. */
export function buildPageUrl(page, values = {}) {
  const entries = Object.entries({ workspace: getUrlParams().get("workspace"), ...values });
  const query = new URLSearchParams(entries.filter(([, value]) => value !== null && value !== undefined)).toString();
  return `#/${page}${query && "?"}${query}`;
}

/** Returns the current URL with `changes` applied to its parameters; a `null` value removes one. */
export const buildUrlWithParams = (changes) =>
  buildPageUrl(getPageName(), { ...Object.fromEntries(getUrlParams()), ...changes });

export function navigateTo(url) {
  location.hash = url;
}

/** Loads the current page's data again. */
export const refreshPage = () => dispatchEvent(new Event("refresh"));
