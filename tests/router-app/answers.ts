export const answers = ["Yes"];
