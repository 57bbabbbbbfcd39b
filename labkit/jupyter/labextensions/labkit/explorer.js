// An explorer's output (labkit/views/explorer.py) holds both a widget and a still picture.
// This shows the widget while its kernel is there, and otherwise the still, which it keeps current.

const EXPLORER = "application/vnd.labkit.explorer+json";
const WIDGET = "application/vnd.jupyter.widget-view+json";
const HTML = "text/html";
const AHEAD_OF_WIDGETS = -20; // the lowest rank wins, and theirs is -10
const WIDGETS_ARE_LOST = ["starting", "restarting", "autorestarting", "terminating", "dead"];

// Leaves each explorer as plain HTML, which any front end can show.
function keepOnlyStills(notebook) {
  for (const { outputs } of notebook.cells) {
    for (let n = 0; n < (outputs?.length ?? 0); n++) {
      const { [EXPLORER]: isExplorer, [WIDGET]: _, ...still } = outputs.get(n).data;
      if (isExplorer) outputs.get(n).setData({ data: still });
    }
  }
}

export function explorerPlugin({ Panel, Widget }) {
  class ExplorerOutput extends Panel {
    constructor(rendermime, session) {
      super();
      this.rendermime = rendermime;
      this.session = session;
      this.still = new Widget();
      this.still.addClass("jp-RenderedHTMLCommon");
      this.addWidget(this.still);
      this.observer = new MutationObserver(() => this.choose());
      session.connectionStatusChanged.connect(this.choose, this);
      this.node.addEventListener("change", () => this.waitForKernel(), true);
      for (const type of ["pointerdown", "keydown"]) {
        // A slider or a button has no "change" event.
        const silent = ".widget-slider, .widget-button";
        const onUse = ({ target }) => target.closest(silent) && this.waitForKernel();
        this.node.addEventListener(type, onUse, true);
      }
    }

    // A control moves while a cell runs, but the picture cannot follow yet, and has to say so.
    async waitForKernel() {
      const kernel = this.session.session?.kernel;
      if (kernel?.status !== "busy") return;
      this.addClass("labkit-waiting");
      // Any request will do. It is answered when all that came before it is done.
      await kernel.requestCommInfo({ target_name: "labkit" }).catch(() => {});
      this.removeClass("labkit-waiting");
    }

    // JupyterLab calls this again whenever the output changes.
    async renderModel(output) {
      this.output = output;
      const id = output.data[WIDGET].model_id;
      if (id !== this.widgetId) {
        this.widgetId = id;
        this.live?.dispose();
        this.live = null;
        this.connect(id);
      }
      this.choose();
    }

    async connect(id) {
      // ipywidgets sets itself up when the session is ready. The time-out lets it go first.
      await this.session.ready;
      await new Promise((resume) => setTimeout(resume));
      if (this.isDisposed || id !== this.widgetId) return;
      this.live = this.rendermime.createRenderer(WIDGET);
      this.live.hide();
      this.addWidget(this.live);
      // A widget that is drawn off the screen gets its classes only later.
      const changes = { childList: true, subtree: true, attributeFilter: ["class"] };
      this.observer.observe(this.live.node, changes);
      await this.live.renderModel(this.output);
    }

    choose() {
      const drawn = ".labkit-explorer:not(.jupyter-widgets-disconnected) .labkit-settings";
      const isConnected = this.session.session?.kernel?.connectionStatus === "connected";
      const isLive = isConnected && this.live?.node.querySelector(drawn);
      this.live?.setHidden(!isLive);
      if (isLive) this.updateStill();
      else this.showStill();
    }

    showStill() {
      if (this.still.node.hasChildNodes()) return;
      this.still.node.innerHTML = this.output.data[HTML];
      this.kept = this.still.node.innerHTML; // as the browser spells it, to compare with
      this.still.show();
    }

    updateStill() {
      this.still.hide();
      this.still.node.replaceChildren();
      const parts = this.live.node.querySelectorAll(".widget-html-content");
      const html = Array.from(parts, (part) => part.innerHTML).join("");
      const data = this.output.data;
      if (html === this.kept || html === data[HTML]) return;
      this.kept = html;
      this.output.setData({ data: { ...data, [HTML]: html } });
    }

    dispose() {
      this.observer.disconnect();
      super.dispose();
    }
  }

  function attach({ content, sessionContext: session, context }) {
    const { rendermime } = content;
    const createRenderer = () => new ExplorerOutput(rendermime, session);
    // Not safe: in a notebook that is not trusted, JupyterLab shows the still, sanitised.
    rendermime.addFactory({ safe: false, mimeTypes: [EXPLORER], createRenderer }, AHEAD_OF_WIDGETS);
    session.statusChanged.connect((_, status) => {
      if (WIDGETS_ARE_LOST.includes(status)) keepOnlyStills(context.model);
    }, content);
    session.kernelChanged.connect((_, { oldValue }) => {
      if (oldValue) keepOnlyStills(context.model);
    }, content);
  }

  return {
    id: "labkit:explorer",
    autoStart: true,
    activate: ({ docRegistry }) => docRegistry.addWidgetExtension("Notebook", { createNew: attach }),
  };
}
