import { hasStatus, isSignedIn, sendRequest, setToken } from "../api.js";
import { createField, createForm } from "../controls.js";
import { h } from "../dom.js";

/** @param {string} credential a token, or a sign-in link */
async function signIn(credential) {
  const [, code] = credential.split("#/sign-in/");
  if (code) {
    const response = await sendRequest("sign-in", { method: "POST", body: JSON.stringify({ code }) }, "");
    return setToken((await response.json()).token);
  }
  const invalidTokenError = new Error("That is not this dashboard's token.");
  if (!/^[!-~]+$/.test(credential)) throw invalidTokenError;
  await sendRequest("api/worker", {}, credential).catch((error) => {
    throw hasStatus(error, 401) ? invalidTokenError : error;
  });
  setToken(credential);
}

/** @param {string} code from a link, or empty @returns {Page} */
export function createSignInPage(code) {
  const input = h("input", { name: "token", type: "password", required: true, autocomplete: "current-password" });
  const hint = ["On the host, ", h("code", {}, "execbro dashboard --link"), " prints a link."];
  const form = createForm(
    createField("Sign-in link or token", input, hint),
    h("button", { class: "primary" }, "Sign in"),
    () => signIn(input.value.trim()),
  );
  if (code) {
    input.value = location.hash;
    history.replaceState(null, "", "#/");
    // A link that was already used must not lock out a browser that is still signed in.
    const renewSession = () => signIn(input.value).catch(() => dispatchEvent(new HashChangeEvent("hashchange")));
    queueMicrotask(() => (isSignedIn() ? renewSession() : form.requestSubmit()));
  }
  const logo = h("img", { src: "icon.svg", alt: "", width: 56, height: 56 });
  return { view: h("div", { class: "sign-in" }, logo, h("h1", {}, "Sign in to execbro"), form) };
}
