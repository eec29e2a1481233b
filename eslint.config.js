const globals = require("globals");
const typescript = require("typescript-eslint");

module.exports = [
  { ignores: ["sdk/typescript/dist"] },
  require("@eslint/js").configs.recommended,
  { files: ["server/**/*.js"], languageOptions: { sourceType: "script", globals: globals.browser } },
  { files: ["{tests,scripts}/**/*.js"], languageOptions: { sourceType: "commonjs", globals: globals.node } },
  ...typescript.configs.strict.map((config) => ({ ...config, files: ["**/*.{ts,mts}"] })),
];
