import {get, pageSize} from '../api.js';
import {attemptTable, outcomes} from '../attempts.js';
import {h} from '../dom.js';
import {stamp} from '../format.js';
import {card, channelSelect, empty, filters, heading, href, select} from '../parts.js';

const statuses = [['', 'All outcomes'], ['failed', 'All failures'], ...Object.keys(outcomes).map(s => [s, s.replaceAll('_', ' ')])];

// The server searches a part of the log at a time. This many parts are asked for before the user must ask again.
const maxSteps = 30;

const position = next => ({before_at: next.at, before_id: next.log_id});

export const history = {
  async load(params, previous) {
    if (previous && !previous.unfinished) return previous;
    // An event's id is found through its index, however old it is.
    if (!previous && /^\s*\d{15,19}\s*$/.test(params.q ?? '') && !params.before_at) {
      const attempts = (await get('event', {id: params.q}).catch(() => [])).filter(attempt => attempt.log_id != null);
      if (attempts.length > 0) return {attempts: attempts.reverse(), next: null};
    }
    const step = await get('history', {...params, ...(previous && position(previous.next))});
    const attempts = [...previous?.attempts ?? [], ...step.attempts], steps = (previous?.steps ?? 0) + 1;
    return {attempts, next: step.next, steps, unfinished: step.next != null && attempts.length < pageSize && steps < maxSteps};
  },
  view(status, {attempts, next, unfinished}, {before_at, before_id, ...search}) {
    const searching = Object.keys(search).length > 0;
    return [
      heading('History'),
      filters('history',
        channelSelect(status, search.channel), select('status', 'Outcome', search.status ?? '', statuses),
        h('input', {name: 'q', type: 'search', value: search.q, maxlength: 1000, 'aria-label': 'Search',
          placeholder: 'Cause, payload or event id'}),
        h('button', {class: 'solid'}, 'Search')),
      card(null, attemptTable(status, attempts,
        next ? empty('No match so far', 'The log is searched a part at a time.') :
          before_at ? empty('Nothing older') :
            searching ? empty('No match') : empty('No history yet', 'Each outcome of an event will be listed here.'))),
      h('div', {class: 'toolbar'},
        h('span', {class: 'muted'}, next && `${unfinished ? 'Searching' : 'Searched'} back to ${stamp(next.at)}`),
        h('div', {class: 'actions'},
          before_at && h('a', {class: 'button', href: href('history', search)}, 'Newest'),
          next && !unfinished && h('a', {class: 'button', href: href('history', {...search, ...position(next)})}, 'Older'))),
    ];
  },
};
