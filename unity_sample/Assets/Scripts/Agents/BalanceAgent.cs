using Unity.MLAgents;
using Unity.MLAgents.Actuators;
using Unity.MLAgents.Sensors;

namespace Playbridge.Sample
{
    /// <summary>Tilts one plate.</summary>
    public sealed class BalanceAgent : Agent
    {
        const float KeyStrength = 0.4f; // a full turn is too quick for fingers

        public Plate Plate { get; } = new Plate();

        public override void OnEpisodeBegin()
        {
            var mass = Academy.Instance.EnvironmentParameters.GetWithDefault("mass", 1);
            Academy.Instance.StatsRecorder.Add("Balance/Mass", mass);
            Plate.Restart(mass, UnityEngine.Random.Range);
        }

        public override void CollectObservations(VectorSensor sensor) => sensor.AddObservation(Plate.Observe());

        public override void OnActionReceived(ActionBuffers actions)
        {
            AddReward(Plate.Step(actions.ContinuousActions[0], actions.ContinuousActions[1]));
            if (Plate.Fell) EndEpisode();
            else if (Plate.OutOfTime) EpisodeInterrupted(); // a time limit, so the future still counts
        }

        public override void Heuristic(in ActionBuffers actionsOut)
        {
            var (x, z) = ArrowKeys.Read();
            var actions = actionsOut.ContinuousActions;
            actions[0] = KeyStrength * x;
            actions[1] = KeyStrength * z;
        }
    }
}
