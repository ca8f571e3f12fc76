package train

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/backtape/backtape/autodiff"
)

// Metrics is how well a model does on a Source.
type Metrics struct {
	Loss      float64   // the mean over examples
	Accuracy  float64   // from 0 to 1, or NaN without scores and Labels; negative Labels do not count
	Confusion Confusion // nil without scores and Labels, or with over 1,024 classes
}

const maxConfusion = 1024

// Confusion counts examples by [true class][predicted class].
type Confusion [][]int

// String returns a table with a row for each true class and a column for each prediction.
func (c Confusion) String() string { return c.Table(nil) }

// Table is String with names for the classes. Those past the end of names go by their number.
func (c Confusion) Table(names []string) string {
	if len(c) == 0 {
		return ""
	}
	rows := [][]string{{`true\predicted`}}
	for class, counts := range c {
		name := strconv.Itoa(class)
		if class < len(names) {
			name = names[class]
		}
		row := []string{name}
		for _, n := range counts {
			row = append(row, strconv.Itoa(n))
		}
		rows[0] = append(rows[0], name)
		rows = append(rows, row)
	}
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', tabwriter.AlignRight)
	for _, row := range rows {
		_, _ = fmt.Fprintln(table, strings.Join(row, "\t")+"\t") // a Builder cannot fail
	}
	_ = table.Flush()
	return text.String()
}

// Evaluate measures an objective on a Source, with layers in evaluation mode.
func Evaluate(ctx context.Context, objective Objective, source Source) (Metrics, error) {
	return EvaluateTogether(ctx, alone{}, objective, source)
}

// EvaluateTogether is Evaluate with the work shared by a Team. Every rank gets the same result.
func EvaluateTogether(ctx context.Context, team Team, objective Objective, source Source) (m Metrics, err error) {
	if objective == nil || source == nil {
		return m, errors.New("train: evaluation needs an Objective and a Source")
	}
	if _, err := sizeOf("the data to evaluate", source); err != nil {
		return m, err
	}
	var sums tally
	// A fixed seed makes an objective that draws random numbers comparable between epochs.
	tape := autodiff.NewTape(autodiff.Evaluation(), autodiff.Seed(uint64(team.Rank())))
	err = autodiff.Try(func() {
		for b := range source.Batches(Deal{Rank: team.Rank(), Ranks: team.Ranks()}) {
			if ctx.Err() != nil {
				return
			}
			if tape.Reset(); b.Examples > 0 {
				loss, scores := objective(tape, b)
				sums.add(b, loss, scores)
			}
		}
	})
	if err == nil {
		err = cancelled(ctx, team)
	}
	if err != nil {
		return m, err
	}
	return sums.metrics(team)
}

// tally is one rank's sums over the batches.
type tally struct {
	loss, examples, correct, labelled float64
	classes                           int
	confusion                         []float64
}

func (t *tally) add(b Batch, loss, scores autodiff.Tensor) {
	t.loss, t.examples = t.loss+loss.Item()*float64(b.Examples), t.examples+float64(b.Examples)
	if scores.IsZero() || b.Labels == nil {
		return
	}
	if t.classes == 0 {
		t.setClasses(scores.Dim(-1))
	}
	predictions := scores.ArgMax(-1)
	if len(predictions) != len(b.Labels) || scores.Dim(-1) != t.classes || slices.ContainsFunc(b.Labels, func(label int) bool { return label >= t.classes }) {
		panic(&autodiff.Error{Op: "Evaluate", Message: fmt.Sprintf(
			"scores of shape %v need a row for each of the %d Labels, and the same classes, those of the Labels, in every batch; two classes need two scores", scores.Shape(), len(b.Labels))})
	}
	for i, label := range b.Labels {
		if label < 0 {
			continue
		}
		if t.labelled++; predictions[i] == label {
			t.correct++
		}
		if t.confusion != nil {
			t.confusion[label*t.classes+predictions[i]]++
		}
	}
}

func (t *tally) setClasses(classes int) {
	if t.classes = classes; classes <= maxConfusion {
		t.confusion = make([]float64, classes*classes)
	}
}

func (t *tally) metrics(team Team) (Metrics, error) {
	// A rank that got no examples learns the number of classes from the others.
	sums := []float64{t.loss, t.examples, t.correct, t.labelled, float64(t.classes) * t.labelled}
	if err := team.Sum(sums); err != nil {
		return Metrics{}, err
	}
	m := Metrics{Loss: sums[0] / sums[1], Accuracy: sums[2] / sums[3]}
	if math.IsNaN(m.Accuracy) {
		return m, nil
	}
	if t.classes == 0 {
		t.setClasses(int(math.Round(sums[4] / sums[3])))
	}
	if t.confusion == nil {
		return m, nil
	}
	if err := team.Sum(t.confusion); err != nil {
		return Metrics{}, err
	}
	for counts := range slices.Chunk(t.confusion, t.classes) {
		row := make([]int, t.classes)
		for i, n := range counts {
			row[i] = int(n)
		}
		m.Confusion = append(m.Confusion, row)
	}
	return m, nil
}

// cancelled returns an error on every rank if the context has ended on any.
func cancelled(ctx context.Context, team Team) error {
	ended := ctx.Err() != nil
	if team.Ranks() > 1 {
		votes := []float64{0}
		if ended {
			votes[0] = 1
		}
		if err := team.Sum(votes); err != nil {
			return err
		}
		ended = votes[0] > 0
	}
	if !ended {
		return nil
	}
	return interruption{cmp.Or(context.Cause(ctx), context.Canceled), cmp.Or(ctx.Err(), context.Canceled)}
}

// interruption is the error for a context that ended.
type interruption struct{ cause, kind error }

func (i interruption) Error() string   { return "train: stopped: " + i.cause.Error() }
func (i interruption) Unwrap() []error { return []error{i.cause, i.kind} }
