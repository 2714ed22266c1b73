module.exports = { presets: [["babel-preset-expo", { jsxImportSource: "nativewind" }], "nativewind/babel"] };
