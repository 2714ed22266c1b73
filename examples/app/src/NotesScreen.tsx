import { type ReactElement, useState } from "react";
import { Button, Text, TextInput, View } from "react-native";
import { colors, shared } from "./theme";

type Note = { id: number; text: string };

export function NotesScreen(): ReactElement {
  const [draft, setDraft] = useState("");
  const [notes, setNotes] = useState<Note[]>([]);

  function add(): void {
    if (draft.trim()) {
      setNotes([{ id: notes.length, text: draft.trim() }, ...notes]);
      setDraft("");
    }
  }

  return (
    <View style={shared.screen}>
      <TextInput
        testID="note-input"
        style={[shared.card, shared.text]}
        placeholder="A note for the driver"
        value={draft}
        onChangeText={setDraft}
        onSubmitEditing={add}
      />
      <Button testID="add-note" title="Add note" color={colors.accent} onPress={add} />
      {notes.map((note) => (
        <Text key={note.id} style={shared.text}>
          {note.text}
        </Text>
      ))}
    </View>
  );
}
