import {get} from '../api.js';
import {attemptTable, outcomes} from '../attempts.js';
import {h} from '../dom.js';
import {stamp} from '../format.js';
import {card, channelSelect, empty, filters, heading, href, select} from '../parts.js';

const statuses = [['', 'All outcomes'], ['failed', 'All failures'], ...Object.keys(outcomes).map(s => [s, s.replaceAll('_', ' ')])];

export const history = {
  still: true,
  async load(params) {
    // An event's id is found through its index, however old it is.
    if (/^\s*\d{15,19}\s*$/.test(params.q ?? '') && !params.before_at) {
      const attempts = (await get('event', {id: params.q}).catch(() => [])).filter(attempt => attempt.log_id != null);
      if (attempts.length > 0) return {attempts: attempts.reverse(), next: null};
    }
    return get('history', params);
  },
  view(status, {attempts, next}, {before_at, before_id, ...search}) {
    const searching = Object.keys(search).length > 0;
    return [
      heading('History'),
      filters('history',
        channelSelect(status, search.channel), select('status', 'Outcome', search.status ?? '', statuses),
        h('input', {name: 'q', type: 'search', value: search.q, maxlength: 1000, 'aria-label': 'Search',
          placeholder: 'Cause, SQLSTATE, payload or event id'}),
        h('button', {class: 'solid'}, 'Search')),
      card(null, attemptTable(status, attempts,
        next ? empty('No match so far', 'The log is searched a part at a time.') :
          before_at ? empty('Nothing older') :
            searching ? empty('No match') : empty('No history yet', 'Each outcome of an event will be listed here.'))),
      h('div', {class: 'toolbar'},
        h('span', {class: 'muted'}, next && `Searched back to ${stamp(next.at)}.`),
        h('div', {class: 'actions'},
          before_at && h('a', {class: 'button', href: href('history', search)}, 'Newest'),
          next && h('a', {class: 'button', href: href('history', {...search, before_at: next.at, before_id: next.log_id})}, 'Older'))),
    ];
  },
};
