import {get, pageSize} from '../api.js';
import {cause, outcome, replayControl} from '../attempts.js';
import {h} from '../dom.js';
import {elapsed, number, plural, relative, span, stamp} from '../format.js';
import {card, channelLink, channelSelect, control, empty, eventLink, filters, heading, snippet, table} from '../parts.js';

const payloadLength = 65536;

const pendingTable = (status, rows, [timeTitle, time], otherwise) => table([
  ['Event', e => eventLink(e.id), 'lead'],
  ['Channel', e => channelLink(e.channel)],
  [timeTitle, e => time(e.for), 'num'],
  ['Retry', e => e.retry_count || '–', 'num'],
  ['Payload', e => snippet(e.payload), 'wide'],
  ['', e => control(status, 'cancel-event', 'Cancel', {event: e.id}), 'end'],
], rows, otherwise);

const howMany = rows => rows.length === pageSize ? `the first ${pageSize}` : plural(rows.length, 'event');

export const events = {
  load: ({channel}) => get('events', {channel}),
  view: (status, {running, waiting}, {channel}) => [
    heading('Events'),
    h('div', {class: 'toolbar'},
      filters('events', channelSelect(status, channel)),
      filters('event', h('input', {name: 'id', placeholder: 'Event id', 'aria-label': 'Event id', inputmode: 'numeric', required: true}),
        h('button', {}, 'Open'))),
    h('div', {id: 'running'}, card('Running', pendingTable(status, running, ['For', span], empty('Nothing is running')), howMany(running))),
    h('div', {id: 'waiting'}, card('Waiting', pendingTable(status, waiting, ['Due', relative], empty('Nothing is waiting')), howMany(waiting))),
  ],
};

export const event = {
  under: 'events',
  load: ({id}) => get('event', {id}),
  view(status, chain, {id}) {
    const last = chain.at(-1), title = ['Event ', h('span', {class: 'mono'}, id)];
    if (!last) return [heading(title), card(null, empty('No such event', 'Retention may have removed it.'))];
    const cut = last.payload != null && new Blob([last.payload]).size < last.payload_bytes;
    return [
      heading([title, ' ', outcome(last)],
        last.log_id == null ? control(status, 'cancel-event', 'Cancel', {event: last.id}) : replayControl(status, last)),
      card('Attempts', table([
        ['Event', a => eventLink(a.id), 'lead'],
        ['Time', a => (a.log_id == null ? 'due ' : '') + stamp(a.at), 'fit'],
        ['Retry', a => a.retry_count || '–', 'num'],
        ['Outcome', outcome],
        ['Took', a => elapsed(a.elapsed_ms), 'num'],
        ['Cause', cause, 'wide whole'],
      ], chain), ['channel ', channelLink(last.channel)]),
      card('Payload', h('div', {class: 'padded'}, last.payload ? h('pre', {}, last.payload) :
        h('span', {class: 'muted'}, last.payload == null ? 'NULL' : 'Empty')),
      last.payload_bytes != null && plural(last.payload_bytes, 'byte') + (cut ? `, of which the first ${number(payloadLength)} characters` : '')),
    ];
  },
};
