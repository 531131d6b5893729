// Lists the failures of the chosen cell. A run's text enters the page only as text nodes.
'use strict';
(() => {
  const source = document.getElementById('cell-data');
  if (!source) return;
  const {cells, prompts} = JSON.parse(source.textContent);
  const byId = id => document.getElementById(id);
  const panel = byId('failures');
  const list = byId('failure-list');
  const search = byId('search');
  const more = byId('more');

  const FAILURES_AT_ONCE = 10;
  const FOLDED_ENDS = 130;  // Characters that stay at each end of a long piece.
  let matches = [];
  let chosen = null;
  let opener = null;

  function make(tag, style, ...children) {
    const element = document.createElement(tag);
    if (style) element.className = style;
    element.append(...children);
    return element;
  }

  function button(style, label, onClick) {
    const element = make('button', style, label);
    element.type = 'button';
    element.addEventListener('click', () => onClick(element));
    return element;
  }

  const count = number => number.toLocaleString('en');

  // A piece is [kind, text], or [kind, start, characters that the page lacks, end].
  const lengthOf = ([, start, lacking = 0, end = '']) => start.length + lacking + end.length;
  const TAGS = {needle: 'mark', answer: 'mark', parted: 'mark', wrong: 'mark', missing: 'del'};

  function pieceElement([kind, start, lacking, end], ends) {
    const element = make(TAGS[kind] ?? 'span', kind);
    const gap = () => make('span', 'note', `${count(lacking)} characters are not in this page`);
    const unfold = () => element.replaceChildren(...(lacking ? [start, gap(), end] : [start]));
    const characters = [...start, ...(end ?? '')];
    const hidden = characters.length - 2 * ends;
    if (hidden < ends) {
      unfold();
      return element;
    }
    const open = button('fold', `${count(hidden + (lacking ?? 0))} more characters`, () => {
      unfold();
      element.tabIndex = -1;
      element.focus({preventScroll: true});
    });
    element.append(characters.slice(0, ends).join(''), open, characters.slice(-ends).join(''));
    return element;
  }

  // The last piece is the question, or what a reply made of it, and is folded later.
  const textElement = (style, pieces) => make('pre', style, ...pieces.map(
      (piece, i) => pieceElement(piece, FOLDED_ENDS * (i === pieces.length - 1 ? 2 : 1))));

  // The whole prompt as a bar, with a tick for each needle.
  function needleMap(pieces) {
    const text = pieces.filter(([kind]) => kind !== 'note');
    const total = text.reduce((sum, piece) => sum + lengthOf(piece), 0);
    const bar = make('span', 'map');
    let at = 0;
    for (const piece of text) {
      if (piece[0] !== 'plain') {
        const tick = bar.appendChild(make('i'));
        tick.style.left = `${100 * at / total}%`;
        tick.style.width = `${100 * lengthOf(piece) / total}%`;
      }
      at += lengthOf(piece);
    }
    return bar.firstChild ? [bar] : [];
  }

  function promptElements(failure) {
    const {pieces, missing} = prompts[failure.prompt];
    if (missing) return [make('h5', '', 'The prompt is not shown'), make('p', 'absent', missing)];
    const map = needleMap(pieces);
    const title = map.length ? 'The prompt, with its needle marked' : 'The prompt';
    return [make('h5', '', title, ...map), textElement('prompt', pieces)];
  }

  function replyElement({who, score, tone, pieces}) {
    return make('div', `reply ${tone}`, make('p', '', make('b', '', score), make('bdi', '', who)),
        textElement('', pieces));
  }

  function commandElement(command) {
    const code = make('code', '', command);
    const copy = button('', 'Copy', async self => {
      getSelection().selectAllChildren(code);
      // Where the browser refuses, the selection is ready for the keys.
      self.textContent = await navigator.clipboard?.writeText(command).then(() => 'Copied', () => {}) ??
          'Selected';
    });
    return make('div', 'command', code, copy);
  }

  function failureElement(failure) {
    const card = make('article', '',
        make('h4', '', failure.title, make('small', '', failure.facts.join('; '))),
        ...promptElements(failure));
    if (failure.expected.length) {
      card.append(make('p', 'expected', 'Right answer: ',
          ...failure.expected.map(pieces => textElement('', pieces))));
    }
    card.append(make('h5', '', failure.heading),
        make('div', 'replies', ...failure.replies.map(replyElement)));
    if (failure.explains) {
      card.append(make('h5', '', 'To find the cause, run this in the folder where the page was made'),
          commandElement(`${chosen.command} ${failure.sample}`));
    }
    card.tabIndex = -1;
    return card;
  }

  function showMore() {
    const shown = list.children.length;
    list.append(...matches.slice(shown, shown + FAILURES_AT_ONCE).map(failureElement));
    more.hidden = list.children.length === matches.length;
    byId('count').value = `${list.children.length} of ${matches.length} shown`;
    return list.children[shown];
  }

  function filter() {
    const wanted = search.value.toLowerCase();
    const holds = pieces => pieces.map(([kind, start, , end = '']) =>
      kind === 'missing' ? '' : start + end).join('').toLowerCase().includes(wanted);
    matches = chosen.failures.filter(failure => !wanted ||
        [failure.title, ...failure.facts].join('\n').toLowerCase().includes(wanted) ||
        failure.expected.some(holds) || failure.replies.some(reply => holds(reply.pieces)) ||
        holds(prompts[failure.prompt].pieces ?? []));
    list.replaceChildren();
    showMore();
  }

  function choose(index) {
    chosen = cells[index];
    for (const element of document.querySelectorAll('[aria-current]')) {
      element.removeAttribute('aria-current');
    }
    for (const element of document.querySelectorAll(`[data-cell="${index}"]`)) {
      element.setAttribute('aria-current', 'true');
    }
    byId('cell-name').textContent = chosen.name;
    byId('cell-facts').replaceChildren(
        ...chosen.facts.map(([style, text]) => make('p', style, text)));
    byId('filter').hidden = chosen.failures.length === 0;
    panel.scrollTop = 0;
    filter();
  }

  document.addEventListener('click', event => {
    const target = event.target.closest('[data-cell]');
    if (!target) return;
    choose(target.dataset.cell);
    history.replaceState(null, '', `#cell-${target.dataset.cell}`);
    opener = target;
    makeTabStop(target);
    // Beside the tables the list is usually in sight, and the page then stays where it is.
    const {top} = panel.getBoundingClientRect();
    const isBeside = getComputedStyle(panel).position === 'sticky';
    if (!isBeside || top > innerHeight * 0.6 || top < -1) panel.scrollIntoView();
    panel.focus({preventScroll: true});
  });

  // A table is one stop for Tab, and the arrows move within it.
  const buttonsOf = parent => [...parent.querySelectorAll('[data-cell]')];
  function makeTabStop(target) {
    for (const other of buttonsOf(target.closest('table'))) other.tabIndex = other === target ? 0 : -1;
  }

  function neighbour(from, key) {
    const all = buttonsOf(from.closest('table'));
    const at = all.indexOf(from);
    if (key !== 'ArrowUp' && key !== 'ArrowDown') {
      return {ArrowLeft: all[at - 1], ArrowRight: all[at + 1], Home: all[0], End: all.at(-1)}[key];
    }
    const ahead = key === 'ArrowDown' ? all.slice(at) : all.slice(0, at).reverse();
    const row = ahead.find(other => other.closest('tr') !== from.closest('tr'))?.closest('tr');
    const distance = other => Math.abs(other.closest('td').cellIndex - from.closest('td').cellIndex);
    return row && buttonsOf(row).sort((a, b) => distance(a) - distance(b))[0];
  }

  document.addEventListener('keydown', event => {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    const isSearching = event.target === search && search.value;
    if (event.key === 'Escape' && panel.contains(event.target) && !isSearching) backToCells();
    const next = event.target.matches('[data-cell]') && neighbour(event.target, event.key);
    if (!next) return;
    event.preventDefault();
    makeTabStop(next);
    next.focus();
  });

  function backToCells() {
    (opener ?? document.querySelector('[aria-current]'))?.focus();
  }

  function followAddress() {
    const index = /^#cell-(\d+)$/.exec(location.hash)?.[1];
    if (!cells[index]) return;
    choose(index);
    panel.scrollIntoView();
  }

  for (const table of document.querySelectorAll('table')) {
    const first = table.querySelector('[data-cell]');
    if (first) makeTabStop(first);
  }
  for (const code of document.querySelectorAll('#answer code')) {
    code.replaceWith(commandElement(code.textContent));
  }
  search.addEventListener('input', filter);
  more.addEventListener('click', () => showMore().focus());
  byId('back').addEventListener('click', backToCells);
  addEventListener('hashchange', followAddress);
  if (cells.length === 0) return;
  panel.hidden = false;
  choose(panel.dataset.first);
  followAddress();
})();
