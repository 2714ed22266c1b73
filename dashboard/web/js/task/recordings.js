// The recordings with their chapters, and the filmstrip.

import { findArtifactUrl, getArtifactUrl } from "../api.js";
import { h, setChildren } from "../dom.js";
import { renderBadge, renderCommit } from "../format.js";

/** @param {number} seconds */
const formatTime = (seconds) => `${Math.floor(seconds / 60)}:${String(Math.floor(seconds % 60)).padStart(2, "0")}`;

/** @param {HTMLVideoElement} video @param {string} trackUrl */
function createChapterList(video, trackUrl) {
  const list = h("ol", { class: "chapters" });
  const track = h("track", { kind: "chapters", src: trackUrl });
  video.append(track);
  // A track that is disabled is never loaded.
  track.track.mode = "hidden";
  track.addEventListener("load", () => {
    const items = /** @type {VTTCue[]} */ ([...(track.track.cues ?? [])]).map((cue) => {
      const playChapter = () => {
        video.currentTime = cue.startTime;
        video.scrollIntoView({ block: "nearest" });
        return video.play();
      };
      const label = [h("time", {}, formatTime(cue.startTime)), " ", h("span", {}, cue.getCueAsHTML().textContent)];
      const button = h("button", { type: "button", onclick: playChapter }, label);
      cue.addEventListener("enter", () => button.setAttribute("aria-current", "true"));
      cue.addEventListener("exit", () => button.removeAttribute("aria-current"));
      return h("li", {}, button);
    });
    setChildren(list, items);
  });
  return list;
}

/** @param {Recording} recording */
function renderCaption({ path, proof, commit, result, current }) {
  const proofTitle = current
    ? "The proof of the current commit"
    : commit
      ? "The proof of an earlier commit"
      : "A proof";
  const resultBadge = {
    passed: renderBadge(current ? "good" : "plain", "Passed"),
    failed: renderBadge("bad", "Failed"),
    none: commit && renderBadge("plain", "Not finished"),
  }[result ?? "none"];
  return [
    h("h3", {}, proof ? proofTitle : "The agent at work"),
    h("p", { class: "metadata" }, resultBadge, renderCommit(commit), h("span", {}, path)),
  ];
}

/** @param {Detail} detail */
export const renderRecordings = ({ recordings, artifacts }) =>
  recordings.map((recording) => {
    const stem = recording.path.replace(/\.mp4$/, "");
    // A recording starts on a blank screen. The screenshots are of the latest launch, so not of an earlier commit.
    const posterPath = `${stem.replace(/^session/, "latest").replace(/-\d+$/, "")}.png`;
    const hasPoster = !recording.proof || (recording.current && recording.result === "passed");
    const video = h("video", {
      src: findArtifactUrl(artifacts, recording.path),
      poster: hasPoster && findArtifactUrl(artifacts, posterPath),
      controls: true,
      playsinline: true,
      preload: "metadata",
    });
    const trackUrl = findArtifactUrl(artifacts, `${stem}.chapters.vtt`);
    const caption = h("div", { class: "recording-caption" }, renderCaption(recording));
    return h("div", { class: "recording" }, caption, video, trackUrl && createChapterList(video, trackUrl));
  });

/** An agent may have written the file, so the frame runs no script. @param {Artifact} artifact */
export const renderFilmstrip = (artifact) =>
  h("iframe", { class: "filmstrip", title: "Filmstrip", sandbox: "", src: getArtifactUrl(artifact) });
