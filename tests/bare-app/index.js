import { createElement } from "react";
import { AppRegistry, View } from "react-native";
import { colors } from "./src/theme";

AppRegistry.registerComponent(
  "Bare",
  () => () => createElement(View, { style: { flex: 1, backgroundColor: colors.accent } }),
);
