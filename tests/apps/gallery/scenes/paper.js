// biome-ignore-all lint/correctness/noReactNativeRawText: these components of Paper wrap their children in Text

import { useState } from "react";
import { Appbar, Button, Card, Dialog, IconButton, PaperProvider, Portal, Text, TextInput } from "react-native-paper";

export default function PaperScene() {
  const [pressed, setPressed] = useState("nothing");
  const [email, setEmail] = useState("");
  const [isConfirming, setConfirming] = useState(false);
  return (
    <PaperProvider>
      <Appbar.Header>
        <Appbar.Content title="Decks" />
        <Appbar.Action icon="magnify" onPress={() => setPressed("search")} />
      </Appbar.Header>
      <Text>{`Pressed ${pressed}`}</Text>
      <Card testID="deck" onPress={() => setPressed("deck")}>
        <Card.Title title="Verbs" subtitle="20 cards" />
        <Card.Content style={{ alignItems: "center", paddingBottom: 72 }}>
          <IconButton testID="like" icon="heart" onPress={() => setPressed("like")} />
        </Card.Content>
      </Card>
      <TextInput label="Email" value={email} onChangeText={setEmail} />
      <Button testID="remove" icon="delete" mode="contained" onPress={() => setConfirming(true)}>
        Remove deck
      </Button>
      <Portal>
        <Dialog visible={isConfirming} onDismiss={() => setConfirming(false)}>
          <Dialog.Title>Are you sure?</Dialog.Title>
          <Dialog.Actions>
            <Button onPress={() => setConfirming(false)}>Keep</Button>
          </Dialog.Actions>
        </Dialog>
      </Portal>
    </PaperProvider>
  );
}
