// The page's style and script. Neither holds anything from a run.
#pragma once

#include <string_view>

namespace kvstress {

inline constexpr std::string_view kPageStyle = R"css(
body { font: 15px/1.45 system-ui, Helvetica, Arial, sans-serif; color: #1c1c1c; background: #fff;
       max-width: 1420px; margin: 2em auto; padding: 0 1.2em; overflow-wrap: break-word; }
h1 { font-size: 1.6em; margin-bottom: .2em; }
h2 { font-size: 1.25em; margin: 1.8em 0 .3em; border-bottom: 1px solid #ddd; }
h3 { font-size: 1em; margin: 1.5em 0 .4em; }
nav a { margin-right: 1.2em; color: #005a8e; }
small, .quiet { color: #555; }
.quiet, .note { font-size: .88em; margin: .25em 0; max-width: 62em; }
.warning { border-left: 4px solid #d55e00; background: #fdf3ec; padding: .25em .7em;
           margin: .4em 0; max-width: 60em; }
.words { max-width: 55em; }
.scroll { overflow-x: auto; }
table { border-collapse: collapse; border-block: 2px solid #222; margin-bottom: .4em;
        font-variant-numeric: tabular-nums; }
th, td { padding: .2em .7em; text-align: left; vertical-align: baseline; }
thead tr { border-bottom: 1px solid #222; }
tbody tr:hover { background: #f3f6f9; }
tbody th { font-weight: normal; font-style: italic; padding-top: .7em; }
sup { line-height: 0; }
td > sup, .note sup { vertical-align: baseline; }
th small { font-weight: normal; }
.number { text-align: right; padding-right: .3em; }
.number, .detail { white-space: nowrap; }
.detail { padding-left: 0; }
.plots { display: flex; flex-wrap: wrap; align-items: flex-start; }
svg { max-width: 100%; height: auto; }
#filter { display: flex; flex-wrap: wrap; gap: .4em 1.2em; align-items: baseline; padding: .6em 0; }
#filter select { max-width: 16em; }
#count { font-weight: bold; }
#failures { width: 100%; font-size: .88em; }
#failures td { border-top: 1px solid #eee; }
#failures td:nth-child(5) { white-space: nowrap; }
#failures td:nth-child(n+10) { font-family: ui-monospace, Menlo, Consolas, monospace;
                              font-size: .92em; white-space: pre-wrap; overflow-wrap: anywhere;
                              min-width: 22em; }
.one-run #failures tr > :first-child, .one-run #filter label:first-child { display: none; }
mark { background: #ffd9c2; color: #7a2500; text-decoration: underline; }
del { color: #666; background: #eee; }
@media print { nav, #filter { display: none; } }
)css";

inline constexpr std::string_view kPageScript = R"js(
const form = document.getElementById('filter');
if (form) {
  const menus = [...form.querySelectorAll('select')];
  const rows = [...document.querySelectorAll('#failures tbody tr')].map(element => {
    const copy = element.cloneNode(true);
    copy.querySelectorAll('del').forEach(missing => missing.remove());
    const cells = [...copy.cells].map(cell => cell.textContent);
    return {element, cells, text: cells.slice(-2).join('\n').toLowerCase()};
  });
  const update = () => {
    const text = form.elements.text.value.toLowerCase();
    let shown = 0;
    for (const row of rows) {
      const matches = menus.every((menu, i) => !menu.value || menu.value === row.cells[i]) &&
          (!form.elements.lost.checked || row.element.classList.contains('lost')) &&
          row.text.includes(text);
      row.element.hidden = !matches;
      shown += matches;
    }
    document.getElementById('count').value = `${shown} of ${rows.length} shown`;
  };
  form.addEventListener('input', update);
  form.addEventListener('submit', event => event.preventDefault());
  update();
}
)js";

}  // namespace kvstress
