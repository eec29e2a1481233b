const globals = require("globals");

module.exports = [
  require("@eslint/js").configs.recommended,
  { files: ["server/**/*.js"], languageOptions: { sourceType: "script", globals: globals.browser } },
  { files: ["{tests,scripts}/**/*.js"], languageOptions: { sourceType: "commonjs", globals: globals.node } },
];
