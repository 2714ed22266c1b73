module.exports = { content: ["./scenes/*.js"], presets: [require("nativewind/preset")], darkMode: "class" };
