// What JupyterLab loads. It calls `init` with the libraries that it shares, and then `get`.
// A bundler usually writes this file. By hand it is short, and there is nothing to build.
{
  const here = document.currentScript.src;
  const load = (file) => import(new URL(file, here));
  let shared;

  const library = async (name) => (await Object.values(shared[name])[0].get())();

  (window._JUPYTERLAB ??= {}).labkit = {
    init(libraries) {
      shared = libraries;
    },
    async get() {
      const [lumino, { explorerPlugin }, { cudaPlugin }] = await Promise.all([
        library("@lumino/widgets"),
        load("explorer.js"),
        load("cuda.js"),
      ]);
      return () => ({ __esModule: true, default: [explorerPlugin(lumino), cudaPlugin] });
    },
  };
}
