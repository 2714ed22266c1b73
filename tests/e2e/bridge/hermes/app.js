// A bare app with a field, a list and a store.

import { createContext, useState } from "react";
import { AppRegistry, Button, Text, TextInput, View } from "react-native";

let state = { count: 0, session: { accessToken: "planted-in-store-8" } };
const store = {
  getState: () => state,
  dispatch: () => {
    state = { ...state, count: state.count + 1 };
  },
};
const StoreContext = createContext();
globalThis.__EXECBRO__ = { stores: { shop: store }, custom: { till: { open: true } } };

function Provider({ store, children }) {
  return <StoreContext value={store}>{children}</StoreContext>;
}

function Greeting() {
  const [name, setName] = useState("");
  return (
    <View>
      <TextInput testID="name" placeholder="Name" value={name} onChangeText={setName} />
      <Text>{`Hello ${name}`}</Text>
      {["Tea", "Milk", "Bread"].map((title) => (
        <Button key={title} testID={title} title={title} onPress={() => setName(title)} />
      ))}
    </View>
  );
}

AppRegistry.registerComponent("Bare", () => () => (
  <Provider store={store}>
    <Greeting />
  </Provider>
));
