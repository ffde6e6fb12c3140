package dispatch

import (
	"context"
	"os"
	"runtime"
	"time"

	"github.com/shirou/gopsutil/v4/cpu"
	"github.com/shirou/gopsutil/v4/disk"
	"github.com/shirou/gopsutil/v4/host"
	"github.com/shirou/gopsutil/v4/load"
	"github.com/shirou/gopsutil/v4/mem"
	"github.com/shirou/gopsutil/v4/process"

	"pg_relay/pg"
)

const cpuSample = 200 * time.Millisecond

// A figure that the system does not give is left out of a snapshot.
type hostSnapshot struct {
	OS            string    `json:"os"`
	Arch          string    `json:"arch"`
	CPUs          int       `json:"cpus"`
	CPUPercent    *float64  `json:"cpu_percent,omitempty"`
	Load          []float64 `json:"load,omitempty"`
	UptimeSeconds uint64    `json:"uptime_seconds,omitempty"`
	Memory        *space    `json:"memory,omitempty"`
	Swap          *space    `json:"swap,omitempty"`
	Disk          *space    `json:"disk,omitempty"`
}

type space struct {
	Total       uint64  `json:"total_bytes"`
	Available   uint64  `json:"available_bytes"`
	UsedPercent float64 `json:"used_percent"`
}

func measureHost(ctx context.Context) hostSnapshot {
	s := hostSnapshot{OS: runtime.GOOS, Arch: runtime.GOARCH, CPUs: runtime.NumCPU()}
	s.UptimeSeconds, _ = host.UptimeWithContext(ctx)
	if busy, err := cpu.PercentWithContext(ctx, cpuSample, false); err == nil && len(busy) > 0 {
		s.CPUPercent = &busy[0]
	}
	if l, err := load.AvgWithContext(ctx); err == nil {
		s.Load = []float64{l.Load1, l.Load5, l.Load15}
	}
	if m, err := mem.VirtualMemoryWithContext(ctx); err == nil && m.Total > 0 {
		s.Memory = &space{m.Total, m.Available, m.UsedPercent}
	}
	if m, err := mem.SwapMemoryWithContext(ctx); err == nil {
		s.Swap = &space{m.Total, m.Free, m.UsedPercent}
	}
	if d, err := disk.UsageWithContext(ctx, "/"); err == nil {
		s.Disk = &space{d.Total, d.Free, d.UsedPercent}
	}
	return s
}

type processorSnapshot struct {
	Version       string  `json:"version"`
	Mode          string  `json:"mode"`
	Workers       int     `json:"workers"`
	PID           int     `json:"pid"`
	UptimeSeconds float64 `json:"uptime_seconds"`
	Goroutines    int     `json:"goroutines"`
	HeapBytes     uint64  `json:"heap_bytes"`
	RSSBytes      uint64  `json:"rss_bytes,omitempty"`
	CPUSeconds    float64 `json:"cpu_seconds,omitempty"`
	OpenFiles     int32   `json:"open_files,omitempty"`
}

func measureProcessor(ctx context.Context, identity pg.Identity, started time.Time) processorSnapshot {
	var heap runtime.MemStats
	runtime.ReadMemStats(&heap)
	s := processorSnapshot{
		Version: identity.Version, Mode: identity.Mode, Workers: identity.Workers, PID: os.Getpid(),
		UptimeSeconds: time.Since(started).Seconds(), Goroutines: runtime.NumGoroutine(), HeapBytes: heap.HeapAlloc,
	}
	self := process.Process{Pid: int32(s.PID)}
	s.OpenFiles, _ = self.NumFDsWithContext(ctx)
	if m, err := self.MemoryInfoWithContext(ctx); err == nil {
		s.RSSBytes = m.RSS
	}
	if t, err := self.TimesWithContext(ctx); err == nil {
		s.CPUSeconds = t.User + t.System
	}
	return s
}
