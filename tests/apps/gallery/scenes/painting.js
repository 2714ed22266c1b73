// Text that is laid out but not displayed, next to similar text that is displayed.
// biome-ignore-all lint/correctness/noReactNativeRawText: DOM elements take text directly

import { Image, Platform, Text, TextInput, View } from "react-native";
import Svg, { Circle, Defs, G, LinearGradient, Path, Rect, Stop } from "react-native-svg";
import { fill } from "./controls";

/** An image that is opaque from `left` to its right edge, at 400, and otherwise transparent. */
function Cover({ left }) {
  const shape = `<rect x="${left}" width="400" height="100"/>`;
  const svg = `<svg xmlns="http://www.w3.org/2000/svg" width="400" height="100">${shape}</svg>`;
  return <Image source={{ uri: `data:image/svg+xml,${encodeURIComponent(svg)}` }} style={fill} />;
}

function Drawing({ text, viewBox, children }) {
  return (
    <View style={{ height: 44, width: 300 }}>
      <Text style={{ alignSelf: "flex-start" }}>{text}</Text>
      <Svg style={fill} width="300" height="44" viewBox={viewBox} aria-hidden>
        {children}
      </Svg>
    </View>
  );
}

/** An image's pixels cannot be read on a device, and a device has no DOM. */
function WebContent() {
  return (
    <>
      <View style={{ height: 44 }}>
        <Text>Under clear pixels</Text>
        <Cover left={300} />
      </View>
      <div style={{ display: "contents" }}>Boxless text</div>
    </>
  );
}

export default function PaintingScene() {
  return (
    <View style={{ flex: 1 }}>
      <View style={{ height: 44 }}>
        <Text>Under opaque pixels</Text>
        <Cover left={0} />
      </View>
      <Drawing text="Under a shape">
        <Rect width="100%" height="44" fill="purple" />
      </Drawing>
      <Drawing text="Under a curve" viewBox="0 0 150 22">
        <Defs>
          <LinearGradient id="shade">
            <Stop offset="0" stopColor="red" />
            <Stop offset="1" stopColor="blue" />
          </LinearGradient>
        </Defs>
        <G transform="translate(-100 0)" fill="url(#shade)">
          <Path d="M100 0h80a20 10 0 01-10 20C150 22 120 22 100 20z" />
        </G>
      </Drawing>
      <Drawing text="Beside a shape">
        <Circle cx="250" cy="22" r="20" />
        <Rect width="100%" height="44" fill="none" />
        <Path d="M-9-9H309V53H-9zM-1-1H200V40H-1z" fillRule="evenodd" />
      </Drawing>
      <View>
        <Text>Exposed start and then a concealed end</Text>
        <View style={[fill, { left: 130, backgroundColor: "purple" }]} />
      </View>
      <View style={{ width: 900 }}>
        <Text style={{ marginLeft: 500 }}>Beyond the edge</Text>
      </View>
      <Text>
        Colored span <Text style={{ color: "transparent" }}>colorless span</Text>
      </Text>
      <Text style={{ color: "transparent" }}>Transparent color</Text>
      <Text numberOfLines={1}>{`Leading words ${"and more ".repeat(30)}trailing words`}</Text>
      <Text numberOfLines={2}>{"Upper line\nMiddle line\nClamped line"}</Text>
      <View style={{ height: 20, overflow: "hidden" }}>
        <Text>{"First line\nSecond line\nThird line"}</Text>
      </View>
      <TextInput placeholder="Replaced hint" defaultValue="filled" />
      <TextInput placeholder="Displayed hint" />
      {Platform.OS === "web" && <WebContent />}
    </View>
  );
}
