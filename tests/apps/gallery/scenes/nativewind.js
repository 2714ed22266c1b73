// Visibility that only class names decide.

import { useState } from "react";
import { Pressable, Text, View } from "react-native";

export default function NativeWindScene() {
  const [isOpen, setOpen] = useState(false);
  return (
    <View className="flex-1 p-4">
      <Text className="hidden">Hidden hint</Text>
      <Text className="opacity-0">Faded hint</Text>
      <Pressable className="bg-sky-200 p-4" onPress={() => setOpen(true)}>
        <Text>Show offer</Text>
      </Pressable>
      {isOpen && (
        <View className="absolute inset-0 items-center justify-center bg-black/50">
          <Pressable className="bg-white p-4" onPress={() => setOpen(false)}>
            <Text>No thanks</Text>
          </Pressable>
        </View>
      )}
    </View>
  );
}
