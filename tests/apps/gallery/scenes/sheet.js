import BottomSheet, { BottomSheetBackdrop, BottomSheetView } from "@gorhom/bottom-sheet";
import { useRef } from "react";
import { Text } from "react-native";
import { GestureHandlerRootView } from "react-native-gesture-handler";
import { Action } from "./controls";

const Backdrop = (props) => <BottomSheetBackdrop {...props} appearsOnIndex={0} disappearsOnIndex={-1} />;

export default function SheetScene() {
  const sheet = useRef(null);
  return (
    <GestureHandlerRootView style={{ flex: 1 }}>
      <Action title="Show filters" onPress={() => sheet.current.expand()} />
      <BottomSheet ref={sheet} index={-1} backdropComponent={Backdrop}>
        <BottomSheetView style={{ padding: 24 }}>
          <Text>Only in stock</Text>
          <Action title="Apply" onPress={() => sheet.current.close()} />
        </BottomSheetView>
      </BottomSheet>
    </GestureHandlerRootView>
  );
}
