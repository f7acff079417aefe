package poller

import (
	"cmp"
	"math"
	"time"

	"github.com/rowferry/rowferry/poller/internal/state"
)

const (
	// Streams that limit both records and bytes admit about 1,000 bytes with each record.
	// So one number serves for both: a message costs its size, or this if that is more.
	leastCost = 1000

	// No stream admits less than a unit. Refusals far below that are not about this pipeline's rate, so going slower would not end them.
	slowestShare = 0.5
	// A refusal sets the rate to this share of what the stream took, and to no less than deepestCut of what it was.
	cut, deepestCut = 0.95, 0.25
	// Near the ceiling, the rate rises by creep a second. Away from it, that grows with the distance, up to fastestGrowth.
	creep, climb, fastestGrowth = 0.025, 1.5, 0.6

	// A refusal is taken for a limit if another follows within so many answers.
	waryAnswers = 3

	longestRefusalPause = 500 * time.Millisecond
	longDelay           = 2 * time.Second
	// wholePenalty stands for the batch that is lost where a stream refuses no single messages.
	wholePenalty = 150 * time.Millisecond
	meterStep    = 100 * time.Millisecond
)

// Allowance is what a pipeline has learned of its stream's limit.
type Allowance = state.Allowance

// CombineAllowances undoes Allowance.Divide, with what each sender has learned since.
func CombineAllowances(shares []Allowance) Allowance { return state.Combine(shares) }

// pacer finds a stream's limit as TCP finds a link's. It sets none until the stream throttles. Then it sends a little less
// than was accepted, and raises that slowly near the last refusal and quickly away from it.
type pacer struct {
	Allowance
	// resume is the end of the pause that a refusal began, and next is the time of the next request.
	resume, next time.Time
	// busySince is when it last started after having nothing to send.
	busySince, lastCut time.Time
	// refusedSince is zero unless the stream has throttled since it last accepted something.
	refusedSince time.Time
	// wary counts down the answers after a refusal, and idleCut says that nothing was accepted since the last cut.
	wary     int
	idleCut  bool
	accepted meter
	// units is what the stream states of its limit, or zero.
	units int
}

// stated is the part of the stream's stated limit that is this pacer's, while it has no rate.
func (p *pacer) stated() float64 { return cmp.Or(p.Ceiling, state.UnitRate) * float64(max(p.units, 1)) }

// batchCost is the most that a request may cost, or zero.
func (p *pacer) batchCost() int {
	if p.Shut {
		return 1
	}
	return int(p.Rate * burst.Seconds())
}

// window is how much may be unacknowledged. What is accepted beyond a refusal is sent again if the run ends there, so it is kept small.
// With no rate yet, it doubles with every round trip, and starts small where a stated limit is reached.
func (p *pacer) window(now time.Time, left, roundTrip time.Duration) int {
	if stated, accepted := int(p.stated()), p.accepted.lastSecond(now); p.Rate == 0 && p.units == 0 {
		return stated + accepted
	} else if p.Rate == 0 {
		return stated/4 + max(stated*3/4-accepted, accepted-stated, 0)
	}
	// Half of the time that is left is kept for sending again what is refused.
	return int(p.Rate * min(2*(burst+roundTrip), (left-max(0, p.resume.Sub(now)))/2).Seconds())
}

// book takes the next turn for a request, and returns the time of it.
func (p *pacer) book(now time.Time, cost int) time.Time {
	if p.Rate == 0 {
		return now
	}
	if now.Sub(p.next) > 4*burst {
		p.busySince = now
	}
	// A turn that is taken a little late does not delay those after it.
	turn := later(p.next, now.Add(-burst/2))
	length := float64(cost) / p.Rate
	p.next = turn.Add(time.Duration(length * float64(time.Second)))
	if turn.After(now) && now.Sub(p.lastCut) > time.Second {
		p.Rate *= 1 + min(length, 1)*p.growth()
	}
	return turn
}

// growth is the share by which the rate rises in a second in which it holds requests back.
func (p *pacer) growth() float64 {
	level := p.Rate / p.Ceiling
	// Where a refusal stops everything for seconds, it must come far more seldom.
	caution := 1 + 8*p.Penalty.Seconds()
	return min(fastestGrowth, (creep+climb*max(0, level-1))/caution+climb*max(0, level-1.1)*(1-1/caution)/8+climb*max(0, cut-level))
}

func (p *pacer) accept(now time.Time, cost int) {
	p.wary = max(0, p.wary-1)
	if p.accepted.add(now, cost); cost > 0 {
		p.refusedSince, p.idleCut, p.Shut = time.Time{}, false, false
	}
}

// refuse lowers the rate, unless the request was under way at the last cut, or the stream has taken nothing since.
// Nor does a lone refusal of a whole request that asks for no wait: a service has those at any rate, and they would wear it down to nothing.
func (p *pacer) refuse(began, now time.Time, refusal throttledError, partial, tookSome bool) {
	wait := refusal.wait
	expected := p.wary > 0 || p.units > 0 && p.Rate > max(p.Ceiling, float64(p.units)*state.UnitRate)
	news := began.After(p.lastCut) && !p.idleCut && (partial || expected || wait > 0)
	// Of several units, one may be spent for the rest of a second while the others have room.
	lasting := !p.refusedSince.IsZero() && (p.units <= 1 || now.Sub(p.refusedSince) > time.Second)
	p.wary, p.Shut = waryAnswers, !tookSome && wait == 0 && (p.Shut || lasting)
	p.refusedSince = cmp.Or(p.refusedSince, now)
	p.resume = later(p.resume, now.Add(max(wait, burst, min(now.Sub(p.refusedSince), longestRefusalPause))))
	if p.next, p.Penalty = later(p.next, p.resume), wait; !partial {
		p.Penalty = max(wait, wholePenalty)
	}
	if !news {
		return
	}
	// A worker may have only a part of a unit.
	taken, slowest := float64(p.accepted.lastSecond(now)), min(slowestShare*state.UnitRate, cmp.Or(p.Rate, slowestShare*p.Ceiling, state.UnitRate))
	switch least := cmp.Or(p.Ceiling, state.UnitRate); {
	case p.Rate == 0 && p.units > 0:
		taken = min(taken, p.stated())
		p.Ceiling = max(taken, least)
	case p.Rate == 0 && wait > 0:
		// Its limit is whole units, and the last request that it took went beyond that. A second refusal would cost another wait.
		taken = least * max(1, math.Floor(taken/least+0.3))
		p.Ceiling = taken
	case p.Rate == 0:
		p.Ceiling = max(taken, least)
	case refusal.delayed:
		// The waits keep to the limit. The rate only keeps them short, and must stay above it.
		if taken = min(p.Rate, p.Ceiling) / cut; wait > longDelay {
			taken /= 2
		}
		p.Ceiling = taken * cut
	default:
		taken = p.limit(now, taken, wait)
		p.Ceiling = taken
	}
	p.Rate, p.lastCut, p.idleCut = max(cut*taken, slowest), now, true
	p.Ceiling = max(p.Ceiling, p.Rate)
}

// limit estimates the stream's, from what it has taken in the second before a refusal.
func (p *pacer) limit(now time.Time, taken float64, wait time.Duration) float64 {
	switch {
	case wait > 0 && (p.Rate < cut*p.Ceiling*1.01 || p.Rate > p.Ceiling*1.2):
		// The ceiling is wrong, and small steps would cost a wait each. So it goes to the whole units below.
		return cmp.Or(math.Floor(p.Rate/state.UnitRate)*state.UnitRate, p.Rate*0.9)
	case now.Sub(p.busySince) < time.Second: // It was not offered enough to tell.
		taken = min(p.Rate, (p.Rate+2*p.Ceiling)/3)
	case now.Sub(p.lastCut) < time.Second: // The pause has lowered it.
		taken = max(taken, p.Rate*0.9)
	}
	taken = min(max(taken, p.Rate*deepestCut), p.Rate)
	// A stream that has saved up unused room takes more than its limit for a moment.
	return max(min(taken, p.Ceiling*1.02), taken*3/4)
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// meter adds up the costs of the last second.
type meter struct {
	steps [time.Second / meterStep]int
	// began is the start of the newest step.
	began time.Time
}

func (m *meter) add(now time.Time, cost int) {
	if passed := now.Sub(m.began) / meterStep; passed > time.Duration(len(m.steps)) {
		*m = meter{began: now}
	} else if passed > 0 {
		copy(m.steps[passed:], m.steps[:])
		clear(m.steps[:passed])
		m.began = m.began.Add(passed * meterStep)
	}
	m.steps[0] += cost
}

func (m *meter) lastSecond(now time.Time) (cost int) {
	m.add(now, 0)
	for _, step := range m.steps {
		cost += step
	}
	// The newest step has only begun, so the oldest stands in for the rest of it.
	return cost + int(float64(m.steps[len(m.steps)-1])*(1-float64(now.Sub(m.began))/float64(meterStep)))
}

// Allowance returns what the Publisher has learned, for the one that sends next.
func (p *Publisher) Allowance() Allowance {
	p.mu.Lock()
	defer p.mu.Unlock()
	a := p.pacer.Allowance
	a.Pause = max(0, time.Until(p.pacer.resume))
	return a
}

// SetAllowance goes on from what another Publisher has learned.
func (p *Publisher) SetAllowance(a Allowance) {
	p.mu.Lock()
	defer p.mu.Unlock()
	resume := time.Now().Add(a.Pause)
	p.pacer = pacer{Allowance: a, units: p.pacer.units, idleCut: a.Shut, resume: resume, next: resume, busySince: resume}
}

// Fitting returns how many messages fit in a time under the user's caps and the stream's allowance, or most if that is less.
func (p *Publisher) Fitting(d time.Duration, most int) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	cost := float64(leastCost)
	if p.progress.Messages > 0 {
		cost = float64(p.progress.Cost) / float64(p.progress.Messages)
	}
	for _, rate := range []float64{p.pacer.Rate / cost, p.limiter.bytes / cost, p.limiter.events} {
		if rate > 0 {
			most = min(most, max(1, int(rate*d.Seconds())))
		}
	}
	return most
}
