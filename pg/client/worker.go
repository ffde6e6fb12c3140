package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// Config holds a worker's settings. A zero field has its default.
type Config struct {
	// Concurrency is how many handlers run at once, over all channels. The default is 10.
	Concurrency int
	// Lease is how long the jobs of a dead worker wait for another. The default is 30 s, and the least is 100 ms.
	Lease time.Duration
	// Grace is how long running jobs may go on once Run's context has ended. The default is 30 s; negative means none.
	Grace time.Duration
	// Poll is the longest wait between looks at the queue where the worker cannot be woken, as behind a pooler.
	// The default is 100 ms.
	Poll time.Duration
	// Logger hears of outages and lost leases, never of payloads or handlers' errors. The default is [slog.Default].
	Logger *slog.Logger
}

// Worker runs the events of app channels.
type Worker struct {
	pool     *pgxpool.Pool
	config   Config
	handlers map[string]rawHandler // by folded name
	channels []string
	checkIn  time.Duration // the longest sleep, which finds what nobody announces
}

// NewWorker returns a worker with no handlers. Jobs take their transactions from pool. The worker opens three more
// connections like the pool's, so that busy handlers cannot keep it from extending their leases.
func NewWorker(pool *pgxpool.Pool, config Config) *Worker {
	config.Concurrency = cmp.Or(config.Concurrency, 10)
	config.Lease = cmp.Or(config.Lease, 30*time.Second)
	config.Grace = cmp.Or(config.Grace, 30*time.Second)
	config.Poll = cmp.Or(config.Poll, 100*time.Millisecond)
	config.Logger = cmp.Or(config.Logger, slog.Default())
	return &Worker{pool: pool, config: config, handlers: map[string]rawHandler{}, checkIn: time.Second}
}

// Handle gives w the handler of a channel. Call it before Run. It panics if the channel has one already.
func Handle[T any](w *Worker, channel Channel[T], handler Handler[T]) {
	name := string(channel)
	if w.handlers[fold(name)] != nil {
		panic(fmt.Sprintf("client: channel %q has a handler already", name))
	}
	w.handlers[fold(name)] = handler.raw
	w.channels = append(w.channels, name)
}

func fold(channel string) string { return strings.ToLower(strings.TrimSpace(channel)) }

// Run works until ctx ends. Then it leases no more, gives running jobs [Config.Grace], ends their contexts, hands
// their events back, and returns nil once every handler has returned.
//
// It waits out a database that is down. It returns an error, after the same shutdown, only for what waiting cannot
// mend: a bad Config, a login refused at the start, a missing right, or a channel that is missing or not of type app.
func (w *Worker) Run(ctx context.Context) error {
	switch c := w.config; {
	case len(w.handlers) == 0:
		return errors.New("the worker has no handler: call Handle before Run")
	case c.Concurrency < 0:
		return fmt.Errorf("the concurrency is %d; it must be at least 1", c.Concurrency)
	case c.Lease < 100*time.Millisecond:
		return fmt.Errorf("the lease is %s; it must be at least 100ms", c.Lease)
	case c.Poll < 0:
		return fmt.Errorf("the poll interval is %s; it must be positive", c.Poll)
	}

	// Handlers and reports outlive ctx.
	lasting := context.WithoutCancel(ctx)
	control, err := controlPool(lasting, w.pool)
	if err != nil {
		return err
	}
	defer control.Close()
	jobs, stopJobs := context.WithCancelCause(lasting)
	defer stopJobs(nil)
	reports, stopReports := context.WithCancel(lasting)
	defer stopReports()
	s := &shift{
		Worker: w, control: control, jobs: jobs, reports: reports, held: map[int64]*lease{},
		ended: make(chan ending, w.config.Concurrency), stir: make(chan struct{}, 1), idle: make(chan func()),
		traced: w.pool.Config().ConnConfig.Tracer != nil,
	}

	var keeper, reporter sync.WaitGroup
	keeper.Go(s.keep)
	reporter.Go(s.report)
	err = s.fetch(ctx)
	close(s.idle)

	grace := time.AfterFunc(w.config.Grace, func() { stopJobs(ErrShutdown) })
	defer grace.Stop()
	s.handling.Wait()
	lastCall := time.AfterFunc(lastReports, stopReports)
	defer lastCall.Stop()
	s.handing.Wait()
	close(s.ended)
	reporter.Wait()
	stopReports()
	keeper.Wait()
	return err
}

// lastReports is how long a stopping worker tries to reach the database. What it cannot report lapses.
const lastReports = 5 * time.Second

// shift is one call of Run: fetch leases events and starts their handlers, keep extends the leases, and report records
// the outcomes.
type shift struct {
	*Worker
	control *pgxpool.Pool
	jobs    context.Context // the parent of the handlers' contexts
	reports context.Context // ends when the database is no longer tried
	traced  bool            // the pool has a tracer, which may not see batches

	ended    chan ending
	stir     chan struct{}  // tells fetch that a handler has returned, or an outcome is recorded
	idle     chan func()    // read by the goroutines whose jobs have ended
	handling sync.WaitGroup // handlers that have not returned
	handing  sync.WaitGroup // jobs that have not reached ended

	mu    sync.Mutex
	held  map[int64]*lease // until the outcome is recorded
	taken int              // of Concurrency
}

func (s *shift) start(l *lease) {
	ctx, cancel := context.WithCancelCause(s.jobs)
	l.cancel = cancel
	s.mu.Lock()
	s.held[l.ID] = l
	s.taken += s.weight(l)
	s.mu.Unlock()

	tx := &lazyTx{shift: s}
	a := &attempt{begin: func(ctx context.Context) (pgx.Tx, error) { return tx, tx.acquire(ctx) }}
	s.handling.Add(1)
	s.handing.Add(1)
	done := func(o Outcome) {
		defer s.handing.Done()
		e := ending{id: l.ID, Outcome: o, cause: context.Cause(ctx)}
		cancel(nil)
		if tx.Tx != nil {
			e = s.endTx(tx.conn, e)
		}
		tx.release()
		s.handling.Done()
		if e.settled {
			s.forget(l.ID)
		} else {
			s.ended <- e
		}
		s.mu.Lock()
		s.taken -= s.weight(l)
		s.mu.Unlock()
		s.stirFetch()
	}
	s.spawn(func() { a.run(ctx, s.handlers[fold(l.Channel)], l.Event, l.payload, done) })
}

// spawn runs a job on an idle goroutine if there is one. A new one must grow its stack, which costs more than a small job.
func (s *shift) spawn(job func()) {
	select {
	case s.idle <- job:
	default:
		go func() {
			for open := true; open; job, open = <-s.idle {
				job()
			}
		}()
	}
}

// weight is how much of the worker a job takes. One more lapse would end a job that has had two, so nothing starts
// beside it: that might be what kills the workers.
func (s *shift) weight(l *lease) int {
	if l.lapses >= 2 {
		return s.config.Concurrency
	}
	return 1
}

func (s *shift) room() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return max(0, s.config.Concurrency-s.taken)
}

func (s *shift) forget(ids ...int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, id := range ids {
		delete(s.held, id)
	}
}

func (s *shift) stirFetch() {
	select {
	case s.stir <- struct{}{}:
	default:
	}
}
