// Prints the package.json of a large Expo Router app, at the versions that the given app's Expo asks for.

import { readFileSync } from "node:fs";

const read = (/** @type {string} */ file) => JSON.parse(readFileSync(`${process.argv[2]}/${file}`, "utf8"));
const versions = read("node_modules/expo/bundledNativeModules.json");
const expo = `application asset blur clipboard constants crypto device file-system font glass-effect haptics image
  keep-awake linear-gradient linking localization navigation-bar router secure-store splash-screen sqlite status-bar
  system-ui`;
const native = `gesture-handler keyboard-controller maps pager-view reanimated safe-area-context screens svg webview
  worklets`;
const names = [
  ...expo.split(/\s+/).map((name) => `expo-${name}`),
  ...native.split(/\s+/).map((name) => `react-native-${name}`),
  "@expo/metro-runtime",
  "@expo/vector-icons",
  "@react-native-community/slider",
  "@react-native-masked-view/masked-view",
  "@react-native-picker/picker",
  "@shopify/flash-list",
];
const dependencies = {
  ...read("package.json").dependencies,
  ...Object.fromEntries(names.map((name) => [name, versions[name]])),
};
console.log(JSON.stringify({ name: "router-app", private: true, main: "expo-router/entry", dependencies }));
