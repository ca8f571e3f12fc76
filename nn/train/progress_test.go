package train

import (
	"regexp"
	"strings"
	"testing"
)

func TestProgressShowsRateAndTimeLeft(t *testing.T) {
	for terminal, pattern := range map[bool]string{
		false: `^step 50/200  loss 0.25  \S+ steps/s  \S+ left\ndone\n$`,
		true:  `^\r[^\n]* 25% \|[^\n]*loss 0.25  \S+ steps/s  \S+ left[^\n]*\r +\rdone\n$`,
	} {
		var out strings.Builder
		p := newProgress(&out, 10, 200)
		p.terminal = terminal
		p.show(50, 0.25)
		p.line("done")
		if !regexp.MustCompile(pattern).MatchString(out.String()) {
			t.Errorf("terminal %v: %q", terminal, out.String())
		}
		p.close()
	}
}
