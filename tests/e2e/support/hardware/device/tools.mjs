// Packages from tests/tools, which are installed outside the source tree.

import { createRequire } from "node:module";
import { pathToFileURL } from "node:url";

const installed = createRequire(`${process.env.TEST_TOOLS}/`);

export const WebSocket = installed("ws");
export const Yoga = (await import(pathToFileURL(installed.resolve("yoga-layout")).href)).default;
