const AVERAGED_MS = 1000;
const element = (id) => document.getElementById(id);
const write = (id, text) => { element(id).textContent = text; };
let recent = [];

function show(state) {
  const now = performance.now();
  recent = [...recent.filter(({ at }) => now - at < AVERAGED_MS), { ...state, at: now, picture: null }];
  const mean = (value) => recent.reduce((sum, one) => sum + value(one), 0) / recent.length;
  const [first] = recent;

  write("status", state.skipped > first.skipped ? "Too slow: skipping to the present" : "");
  write("event-rate", `${mean((one) => one.events / one.window_us).toFixed(2)} Mev/s`);
  write("result-rate", now > first.at ? `${(1000 * (state.count - first.count) / (now - first.at)).toFixed(0)} /s` : "–");
  write("latency", `${mean((one) => one.latency_ms).toFixed(0)} ms`);
  write("skipped", state.skipped);
  Object.assign(element("picture"), { src: state.picture, hidden: false });

  element("objects").replaceChildren();
  for (const { instance, x, y, vx, vy, confidence } of state.objects) {
    const row = element("objects").insertRow();
    for (const value of [instance, x, y, vx, vy]) row.insertCell().textContent = Math.round(value);
    row.insertCell().textContent = confidence.toFixed(2);
  }
}

try {
  for (let seen = -1; ; ) {
    const state = await (await fetch(`state?seen=${seen}`)).json();
    write("title", state.title);
    if (state.count === seen || !state.picture) write("status", "Waiting for events");
    else show(state);
    seen = state.count;
    // A hidden tab gets no animation frames, and so asks for no pictures.
    await new Promise(requestAnimationFrame);
  }
} catch {
  write("status", "The stream has ended");
}
