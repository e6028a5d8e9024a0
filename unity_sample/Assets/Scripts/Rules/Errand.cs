using System;

namespace Playbridge.Sample
{
    /// <summary>
    /// A courier's errand on a grid: walk to a parcel, then drag it to the depot. Dragging is
    /// walking backwards, so every move is reversed, and each leg needs a policy of its own.
    /// </summary>
    public sealed class Errand
    {
        public const int Radius = 4; // cells run from -Radius to Radius; the depot is at the origin
        public const int MovesPerLeg = 40;
        const float ProgressReward = 0.1f;
        const float MoveCost = 0.02f;

        /// <summary>By action: wait, left, right, back, forward.</summary>
        public static readonly (int X, int Z)[] Moves = { (0, 0), (-1, 0), (1, 0), (0, -1), (0, 1) };

        readonly Func<float, float, float> uniform;
        int moves;

        public (int X, int Z) Courier { get; private set; }
        public (int X, int Z) Target { get; private set; }
        public bool Dragging { get; private set; }
        public bool Arrived => Courier == Target;
        public bool OutOfTime => moves >= MovesPerLeg;
        int Distance => Math.Abs(Target.X - Courier.X) + Math.Abs(Target.Z - Courier.Z);

        /// <param name="uniform">Draws a number between its two arguments.</param>
        public Errand(Func<float, float, float> uniform)
        {
            this.uniform = uniform;
            Target = CellOtherThan((0, 0));
            RestartLeg();
        }

        public void RestartLeg()
        {
            Courier = CellOtherThan(Target);
            moves = 0;
        }

        public void PickUp()
        {
            Dragging = true;
            Target = (0, 0);
            moves = 0;
        }

        public float[] Observe() =>
            new[] { (Target.X - Courier.X) / (float)Radius, (Target.Z - Courier.Z) / (float)Radius };

        /// <summary>Makes a move and returns the parts of its reward.</summary>
        public (float Progress, float Time) Move(int action)
        {
            var before = Distance;
            var sign = Dragging ? -1 : 1;
            var (x, z) = Moves[action];
            Courier = (OnGrid(Courier.X + sign * x), OnGrid(Courier.Z + sign * z));
            moves++;
            return (ProgressReward * (before - Distance), -MoveCost);
        }

        static int OnGrid(int coordinate) => Math.Clamp(coordinate, -Radius, Radius);

        int Coordinate() => OnGrid((int)MathF.Floor(uniform(-Radius, Radius + 1)));

        (int X, int Z) CellOtherThan((int X, int Z) taken)
        {
            var cell = taken;
            while (cell == taken) cell = (Coordinate(), Coordinate());
            return cell;
        }
    }
}
