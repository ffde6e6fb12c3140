// An area chart. The plot stretches to its box; the labels are HTML, so that they do not.

import {h, svg} from './dom.js';
import {clock, compact} from './format.js';

const width = 600, height = 160;

// The least round number, with a round half, that is not below n.
function ceiling(n) {
  const unit = 10 ** Math.floor(Math.log10(n));
  return unit * [1, 2, 4, 6, 8, 10].find(step => step * unit >= n);
}

// points have a time in "at"; each series is {key, label, tone}. The axis spans at least minSeconds.
export function chart(points, series, {minSeconds, minTop, format}) {
  const times = points.map(point => new Date(point.at).getTime());
  const end = times.at(-1), start = Math.min(times[0], end - minSeconds * 1000);
  const top = ceiling(Math.max(minTop, ...points.flatMap(point => series.map(({key}) => point[key]))));
  const xs = times.map(time => +((time - start) / (end - start) * width).toFixed(1));
  const y = value => +(height - value / top * height).toFixed(1);
  const describe = point => series.map(({key, label}) => `${label} ${format(point[key])}`).join(', ');

  const area = ({key, tone}) => {
    const line = points.map((point, i) => `${xs[i]},${y(point[key])}`).join(' ');
    return svg('g', {class: tone},
      svg('polygon', {points: `${xs[0]},${height} ${line} ${width},${height}`}),
      svg('polyline', {points: `${line} ${width},${y(points.at(-1)[key])}`}));
  };
  const hover = (point, i) => svg('rect', {x: xs[i - 1] ?? 0, y: 0, width: xs[i] - (xs[i - 1] ?? 0), height},
    svg('title', {}, `${clock(point.at)}: ${describe(point)}`));

  return h('div', {class: 'chart'},
    h('div', {class: 'y'}, [top, top / 2, 0].map(value => h('span', {}, compact(value)))),
    svg('svg', {viewBox: `0 0 ${width} ${height}`, preserveAspectRatio: 'none', role: 'img', 'aria-label': describe(points.at(-1))},
      [0, height / 2, height].map(level => svg('line', {x1: 0, x2: width, y1: level, y2: level})),
      series.filter(({key}, i) => i === 0 || points.some(point => point[key] > 0)).reverse().map(area), points.map(hover)),
    h('div', {class: 'x'}, [start, (start + end) / 2, end].map(time => h('span', {}, clock(time)))));
}

export const legend = series => series.map(({label, tone}) => h('span', {class: 'key'}, h('i', {class: tone}), label));
