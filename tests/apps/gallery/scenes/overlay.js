// Views above other views: opaque, transparent, partial, and ordered by zIndex.

import { useState } from "react";
import { Text, View } from "react-native";
import { Action, fill } from "./controls";

export default function OverlayScene() {
  const [isOnboarding, setOnboarding] = useState(true);
  const [pressed, setPressed] = useState("nothing");
  const createAction = (title, props) => <Action title={title} onPress={() => setPressed(title)} {...props} />;
  return (
    <View style={{ flex: 1 }}>
      {/* First in the tree, and on top by its zIndex. */}
      {isOnboarding && (
        <View style={[fill, { zIndex: 1, backgroundColor: "#fed" }]}>
          <Action title="Skip intro" onPress={() => setOnboarding(false)} />
          <Text>Welcome aboard</Text>
        </View>
      )}
      <View collapsable={false}>
        {createAction("Delete all")}
        <Text>{`Pressed ${pressed}`}</Text>
        <View>
          {createAction("Half covered")}
          <View style={[fill, { left: 140, backgroundColor: "#333" }]} />
        </View>
        <View>
          {createAction("Intercepted")}
          <View testID="shield" style={fill} />
        </View>
        <View>
          {createAction("Tinted")}
          <View style={[fill, { backgroundColor: "rgba(255, 0, 0, 0.3)", pointerEvents: "none" }]} />
        </View>
        <View style={{ height: 0, overflow: "hidden" }}>
          <Text style={{ height: 20 }}>Collapsed answer</Text>
        </View>
        <Text style={{ opacity: 0 }}>Faded notice</Text>
      </View>
    </View>
  );
}
